#pragma once

#include "progress/base/yielder.hpp"
#include "progress/driver.hpp"

namespace towline {

/// The progress thread's waiting policy. That thread usually shares a core with the program, and MPI cannot
/// wake it. So it polls while work is recent, yields, and then sleeps ever longer. Beside compute it does not
/// yield, and wakes as seldom as it can. If all that it waits for can wake it, it sleeps until then.
class Pacer {
 public:
  Pacer(const Config& config, Inbox& inbox, shm::ShmTransport& transport, Sleeper& sleeper, const StatusDesk& desk,
        Time keep_core_for_waiter);

  struct Moments {
    Time now{};  ///< The start of the turn.
    Time last_work{};
    Time last_caller{};  ///< When one last had the engine.
  };

  /// Someone's future has become ready.
  void hand_over() const;
  /// After a turn that found nothing to do. It unlocks the engine.
  void wait(const Activity& engine, const Moments& moments, std::unique_lock<EngineLock>& lock);

 private:
  [[nodiscard]] Time time_to_poll(const Activity& engine, Time idle, bool beside_compute) const;
  void sleep(Sleeper& sleeper, Time span, std::unique_lock<EngineLock>& lock);

  const Config& config_;
  Inbox& inbox_;
  shm::ShmTransport& transport_;
  Sleeper& sleeper_;
  Sleeper deaf_sleeper_;  ///< Hears only the doorbell.
  const StatusDesk& desk_;
  const Time keep_core_for_waiter_;
  bool shares_only_core_;
  Yielder yielder_;
  std::uint64_t gate_news_ = 0;  ///< When it last meant to sleep.
  /// The program computed on our only core during the last sleep. A yield would lose the core for milliseconds.
  bool computing_ = false;
};

}  // namespace towline
