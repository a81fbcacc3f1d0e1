#pragma once

#include <mpi.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include <towline/runtime.hpp>

#include "progress/base/log.hpp"
#include "progress/request/channels.hpp"
#include "progress/request/inbox.hpp"
#include "progress/status_desk.hpp"
#include "progress/transport/shm/segment.hpp"

namespace towline {

class Engine;

/// What start-up has found out about the job.
struct Launch {
  MPI_Comm communicator;
  int rank;
  std::span<const int> hosts;  ///< As in `Context`.
  std::span<const ProcessId> processes;
  const shm::Node& node;
};

/// What callers can still ask once shutdown has begun.
struct LastStatus {
  Counters counters;
  std::vector<int> lost;
};

/// Runs an engine over MPI and shared memory: it feeds it from the inbox, and keeps its clock.
class ProgressThread {
 public:
  /// Borrows all its arguments until `stop` or `abandon` returns.
  ProgressThread(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed, const Log& log);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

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
  struct Stack;

  void run(const Launch& launch, ClosedChannels& closed);
  /// Throws `Fatal`.
  void loop(Stack& stack, const std::function<bool()>& done);
  void linger(Stack& stack);
  bool admit(Engine& engine);
  [[noreturn]] void collapse(Engine& engine, const std::string& error);
  void pin() const;
  void save_status(const Engine& engine);

  const Config& config_;
  Inbox& inbox_;
  const Log& log_;
  StatusDesk desk_;
  std::atomic<bool> abandoned_{false};  ///< Publishes nothing.
  mutable std::mutex mutex_;
  mutable std::condition_variable saved_;
  std::optional<LastStatus> last_status_;
  std::optional<bool> lingers_;  ///< Set when shutdown is over.
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace towline
