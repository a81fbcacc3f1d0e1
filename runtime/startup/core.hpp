#pragma once

#include <mpi.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include <towline/join.hpp>

#include "progress/device/cuda/gpus.hpp"
#include "progress/progress_thread.hpp"
#include "progress/reporting/status.hpp"
#include "runtime/futures/pool.hpp"
#include "runtime/futures/unread_errors.hpp"
#include "runtime/startup/bootstrap.hpp"
#include "runtime/startup/neighbours.hpp"
#include "runtime/startup/status_server.hpp"

namespace towline::detail {

/// What a `Runtime` and its `Comm`s share. It outlives shutdown for as long as a handle does. Any thread may use it.
class Core : public std::enable_shared_from_this<Core> {
 public:
  /// With no communicator, it takes the world, and starts MPI if need be.
  static std::shared_ptr<Core> start(const Config& config, std::optional<MPI_Comm> communicator);
  /// `meet` gets the settings in force.
  static std::shared_ptr<Core> join(const Config& config,
                                    const std::function<std::unique_ptr<Bootstrap>(const Config&)>& meet);
  Core(Config config, std::unique_ptr<Bootstrap> bootstrap);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core() { stop_lingering(); }

  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] bool joined() const { return joined_; }
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const std::shared_ptr<Channel>& world() const { return world_; }
  /// The channel of this name under `parent`, which reports call `title`. `members` are world ranks, and `rank` is this
  /// one's place among them.
  std::shared_ptr<Channel> open_channel(const Channel& parent, std::string_view name, std::string_view title,
                                        std::shared_ptr<const std::vector<int>> members, int rank);
  void close_channel(Channel& channel);
  /// Queues a request that is no operation. Returns false once shutdown has begun.
  bool tell(Kind kind, Channel& channel, std::string_view text = {});

  [[nodiscard]] const Neighbours& neighbours() const { return neighbours_; }
  Inbox& inbox() { return inbox_; }
  Gpus& gpus() { return gpus_; }
  /// Runs `look` on the progress thread, after all that was submitted before. Returns false once shutdown has begun.
  bool inspect(const std::function<void(const EngineStatus&)>& look);
  [[nodiscard]] LastStatus last_status() const { return thread_.last_status(); }

  /// Begins shutdown.
  void close();
  /// From now on, or no longer, shutdown begins by aborting the channel.
  void set_abort_at_shutdown(Channel& channel, bool aborts);
  /// Call it just before `shutdown`, on the thread that destroys the `Runtime`. It tells of an exception that does so.
  void note_destruction();
  /// Returns once every rank has left, or in a joined world, has let this one go.
  void shutdown();
  /// After shutdown: nobody will take the messages that are left.
  void stop_lingering();
  /// For a process that is ending in failure.
  void abandon() {
    if (abandoned_.exchange(true)) return;
    thread_.abandon();
    gpus_.abandon();
  }

 private:
  static std::shared_ptr<Core> make(Config config, std::unique_ptr<Bootstrap> bootstrap);
  Bootstrap& agreed_bootstrap();
  void release(Channel* channel);

  const Origin origin_;
  const bool joined_;
  const Config config_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  const Log log_;
  const UnreadErrorLog unread_errors_{log_};
  const pool::Reservation pool_threads_;
  std::unique_ptr<Bootstrap> bootstrap_;  ///< Null after shutdown.
  Neighbours neighbours_;
  Gpus gpus_;
  Inbox inbox_;
  std::shared_mutex channels_mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Channel>> channels_;  ///< The open ones.
  ClosedChannels closed_;
  std::vector<std::unique_ptr<Channel>> closed_late_;  ///< Released after shutdown began, so the engine was not told.
  std::set<Channel*> aborted_at_shutdown_;
  std::shared_ptr<Channel> world_;
  std::mutex shutdown_mutex_;
  std::atomic<bool> abandoned_{false};  ///< Publishes nothing.
  std::atomic<bool> lingers_{false};    ///< Publishes nothing.
  ProgressThread thread_;
  std::optional<StatusServer> status_;  ///< Until shutdown is over.
};

/// The library's way into the handles.
struct Access {
  static Runtime runtime(std::shared_ptr<Core> core) { return Runtime(std::move(core)); }
  static Comm comm(std::shared_ptr<Core> core, std::shared_ptr<Channel> channel) {
    Comm comm;
    comm.core_ = std::move(core);
    comm.channel_ = std::move(channel);
    return comm;
  }
  static Channel& channel(const Comm& comm) {
    if (!comm.core_) throw Error(Errc::invalid_argument, "this Comm is empty: it was never set, or was moved");
    return *comm.channel_;
  }
  static tcp::Port& port(Endpoint& endpoint) { return *endpoint.port_; }
  static Core& core(const Comm& comm) { return *comm.core_; }
};

}  // namespace towline::detail
