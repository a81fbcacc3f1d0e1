#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include <towline/runtime.hpp>

#include "progress/base/log.hpp"
#include "progress/launch.hpp"
#include "progress/request/channels.hpp"
#include "progress/request/inbox.hpp"
#include "progress/status_desk.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

class Driver;
class Engine;

/// What callers can still ask once shutdown has begun.
struct LastStatus {
  Counters counters;
  std::vector<int> lost;
};

/// Runs an engine whenever no caller does, from its start to the end of shutdown.
class ProgressThread {
 public:
  /// Borrows all its arguments until `stop` or `abandon` returns.
  ProgressThread(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed, const Log& log);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  /// Call it before the inbox is closed.
  void set_exit(Exit exit) { exit_ = exit; }
  /// Once the inbox is closed, waits until every rank has left. Returns whether the thread lingers: it then calls MPI
  /// no more, and serves receives for as long as it holds messages.
  bool wait_for_shutdown();
  /// Ends the thread, once shutdown is over.
  void stop();
  /// Stops where it is, with no word to its peers. For a process that is about to end in failure.
  void abandon();
  StatusDesk& desk() { return desk_; }

  /// As it was when shutdown began, or once it is over, at the end.
  [[nodiscard]] LastStatus last_status() const;

 private:
  using Lock = std::unique_lock<EngineLock>;

  void run(const Launch& launch, ClosedChannels& closed);
  /// It lets go of the lock only between two turns. Throws `Fatal`.
  void loop(Driver& driver, Lock& lock, const std::function<bool()>& done);
  void linger(Driver& driver, Lock& lock);
  [[noreturn]] void collapse(Driver& driver);
  void pin() const;
  void save_status(const Engine& engine);

  const Config& config_;
  Inbox& inbox_;
  const Log& log_;
  StatusDesk desk_;
  std::atomic<bool> abandoned_{false};     ///< Publishes nothing.
  std::atomic<Exit> exit_{Exit::orderly};  ///< Publishes nothing.
  mutable std::mutex mutex_;
  mutable std::condition_variable saved_;
  std::optional<LastStatus> last_status_;
  std::optional<bool> lingers_;  ///< Set when shutdown is over.
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace towline
