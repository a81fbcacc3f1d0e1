#pragma once

#include <deque>
#include <vector>

#include <towline/runtime.hpp>

#include "progress/base/process_id.hpp"
#include "progress/base/shared_memory.hpp"
#include "progress/transport/shm/segment.hpp"
#include "runtime/startup/bootstrap.hpp"
#include "runtime/startup/neighbour_socket.hpp"

namespace towline {

/// Finds the ranks that can share memory with this one, and maps their segments. Two ranks use them only if each has
/// mapped the other's: any other pair stays on MPI or TCP.
class Neighbours {
 public:
  /// A collective call, and the last of start-up.
  Neighbours(Bootstrap& bootstrap, const Config& config, bool has_gpu);

  [[nodiscard]] const shm::Node& node() const { return node_; }
  /// For each rank, the first that has its host name.
  [[nodiscard]] const std::vector<int>& hosts() const { return hosts_; }
  [[nodiscard]] const std::vector<ProcessId>& processes() const { return processes_; }
  /// A random number that all the ranks share.
  [[nodiscard]] std::uint64_t job() const { return job_; }
  /// Whether more ranks of this host have this rank's set of CPUs than there are CPUs in it.
  [[nodiscard]] bool oversubscribed() const { return oversubscribed_; }
  [[nodiscard]] std::vector<PeerPath> paths() const;
  /// The paths in one line, for the log.
  [[nodiscard]] std::string summary() const;
  /// The slots for GPUs, in this rank's segment and in those of the peers that it shares memory with.
  [[nodiscard]] std::vector<SharedRange> gpu_slots() const;
  /// Call it after shutdown.
  void unmap() {
    mapped_.reset();
    doorbell_events_.clear();
  }

 private:
  /// Why a pair of ranks falls back to MPI or TCP. It is false if they share memory.
  struct Fallback {
    enum class Reason : std::uint8_t {
      none,
      other_host,
      turned_off,
      direct_mode,
      cannot_make,
      cannot_connect,
      cannot_map
    };

    explicit operator bool() const { return reason != Reason::none; }
    [[nodiscard]] std::string text() const;

    Reason reason = Reason::none;
    int rank = 0;   ///< The rank that has the setting or the error.
    int error = 0;  ///< An `errno`.
  };

  /// What a rank tells all the others of itself.
  struct RankInfo;

  std::vector<RankInfo> exchange_infos(Bootstrap& bootstrap, const Config& config, bool has_gpu);
  void find_members(const std::vector<RankInfo>& all);
  void make_own_memory();
  void connect_members(Bootstrap& bootstrap, const std::vector<RankInfo>& all);
  void map_member(shm::Node::Member& member, Time patience);
  /// Returns 0 or an `errno`.
  int map_passed(shm::Node::Member& member, Time patience);
  /// For all the pairs on this node that had no other reason.
  void fall_back(const Fallback& fallback);

  int rank_;
  bool joined_;
  std::uint64_t job_ = 0;
  bool oversubscribed_ = false;
  std::vector<int> hosts_;
  std::vector<ProcessId> processes_;
  std::vector<Fallback> fallbacks_;  ///< By rank.
  std::shared_ptr<std::deque<SharedMemory>> mapped_ = std::make_shared<std::deque<SharedMemory>>();
  std::vector<PrivateDescriptor> doorbell_events_;  ///< The neighbours', in a joined world.
  shm::Node node_;

  // Only while it starts.
  PrivateDescriptor listener_;
  std::vector<int> own_descriptors_;
  std::map<int, PrivateDescriptor> sockets_;  ///< By rank.
};

}  // namespace towline
