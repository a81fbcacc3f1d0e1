#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <towline/comm.hpp>

#include "hazards.hpp"
#include "interpreter.hpp"
#include "world.hpp"

namespace towline::pytorch {

/// A process group's channels, and how it ended on this rank. Its operations share it, since they may outlive the
/// `Backend`. Every member is safe from any thread.
class Group {
 public:
  /// `comm` is a channel of `world`. `global_ranks` are the members' ranks in the default group.
  Group(std::shared_ptr<World> world, Comm comm, std::vector<std::uint64_t> global_ranks)
      : comm_(std::move(comm)), global_ranks_(std::move(global_ranks)), world_(std::move(world)) {}

  /// Whether this process has it from the one that forked it.
  [[nodiscard]] bool inherited() const { return origin_.inherited(); }
  /// For a new group to share. It throws if this one has let go of it.
  [[nodiscard]] std::shared_ptr<World> world();
  /// Lets go of the world. Later calls return null.
  [[nodiscard]] std::shared_ptr<World> take_world();

  [[nodiscard]] const Comm& comm() const { return comm_; }
  [[nodiscard]] const std::vector<std::uint64_t>& global_ranks() const { return global_ranks_; }
  [[nodiscard]] Hazards& hazards() { return hazards_; }
  /// A new channel of the same ranks. A closed name stays closed, so the nth use of a name meets the peers' nth.
  [[nodiscard]] Comm open_channel(const std::string& name);
  /// The channel for the entries of sparse tensors. It closes once the group has ended and no operation holds it.
  [[nodiscard]] std::shared_ptr<const Comm> sparse_channel();
  /// The tag of the next sparse call's entries. A call that waits for its tensor sends them after later calls have.
  [[nodiscard]] int next_sparse_tag() { return static_cast<int>(sparse_calls_++ & 0x7fffffffU); }

  void destroy() { end(Ending::destroyed); }
  void abort() { end(Ending::aborted); }
  /// What calls raise once it has ended, or in a forked child. Otherwise null.
  [[nodiscard]] std::exception_ptr refusal() const;
  /// An operation's error as the program sees it.
  [[nodiscard]] std::exception_ptr translate(const Error& error, bool receive) const;

  /// The first counts.
  void note_failure(Errc code);
  /// What has made the group unusable, other than its destruction on this rank.
  [[nodiscard]] std::optional<Errc> failure();

  /// torch's flight recorder writes its dump from such a hook.
  void add_failure_hook(std::int64_t id, std::function<void()> hook);
  void remove_failure_hook(std::int64_t id);
  /// Call it without the GIL.
  void run_failure_hooks();

 private:
  enum class Ending : std::uint8_t { none, destroyed, aborted };
  void end(Ending ending);

  interpreter::Origin origin_;
  Comm comm_;
  std::vector<std::uint64_t> global_ranks_;
  std::atomic<Ending> ending_{Ending::none};    ///< Publishes nothing.
  std::atomic<std::uint32_t> sparse_calls_{0};  ///< Publishes nothing.
  Hazards hazards_;

  std::mutex mutex_;                                     ///< Guards the rest.
  std::unordered_map<std::size_t, std::uint64_t> uses_;  ///< By the hash of a channel's name.
  std::shared_ptr<World> world_;
  std::shared_ptr<const Comm> sparse_;
  std::optional<Errc> failure_;
  std::map<std::int64_t, std::function<void()>> failure_hooks_;
};

}  // namespace towline::pytorch
