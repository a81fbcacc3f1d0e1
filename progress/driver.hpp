#pragma once

#include "progress/engine.hpp"
#include "progress/launch.hpp"
#include "progress/request/inbox.hpp"
#include "progress/status_desk.hpp"
#include "progress/transport/shm/shm_transport.hpp"

namespace towline {

/// An engine with all that it runs on. It feeds the engine from the inbox and keeps its clock, on whichever thread has
/// the `EngineLock`.
///
/// A caller never calls MPI or a GPU's driver. So callers get the engine only if no peer is reached through MPI, and
/// only while no pending request needs either.
class Driver final : public EngineLock::Runner {
 public:
  /// Once `stopping` is set, callers leave the engine alone.
  Driver(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed, const Log& log,
         StatusDesk& desk, const std::atomic<bool>& stopping);

  enum class Thread : bool { progress, caller };
  /// Admits what is in the inbox, as far as this thread may. Returns whether there was anything.
  bool admit(Thread thread);
  /// Admits requests and turns the engine. Returns whether there was any work. Throws `Fatal`.
  bool turn(Thread thread, Time now);
  void run_for(const detail::State& awaited, Time now, Time deadline) noexcept override;
  /// Opens the lock to callers or closes it, by what the engine now needs. Returns whether it is open.
  bool review_callers();

  Context context;
  const std::unique_ptr<RemoteTransport> remote;
  shm::ShmTransport transport;
  Engine engine;
  /// How long after the last work a thread that waits keeps its core. Not at all if another rank may need it.
  const Time keep_core;
  Time last_work = steady_now();  ///< The end of the last turn that had work.
  Time last_caller{};             ///< When a caller last had the engine.

 private:
  void run_as_caller(const detail::State& awaited, Time now, Time deadline);

  Inbox& inbox_;
  StatusDesk& desk_;
  const std::atomic<bool>& stopping_;
  Time last_turn_ = steady_now();
  std::uint64_t turns_ = 0;
  bool request_left_ = false;         ///< A caller has left one in the inbox, for the progress thread.
  std::exception_ptr callers_error_;  ///< What a caller's turn threw. The progress thread's next turn throws it again.
};

}  // namespace towline
