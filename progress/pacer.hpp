#pragma once

#include "progress/base/yielder.hpp"
#include "progress/engine.hpp"
#include "progress/request/inbox.hpp"
#include "progress/status_desk.hpp"
#include "progress/transport/shm/shm_transport.hpp"

namespace towline {

/// The progress thread's waiting policy. That thread usually shares a core with the program, and MPI cannot
/// wake it. So it polls while work is recent, yields, and then sleeps ever longer. Beside compute it does not
/// yield, and wakes as seldom as it can. If all that it waits for rings the doorbell, it sleeps until then.
class Pacer {
 public:
  Pacer(const Config& config, Inbox& inbox, shm::ShmTransport& transport, const StatusDesk& desk);

  void worked() { last_work_ = steady_now(); }
  /// Someone's future has become ready.
  void hand_over() const;
  /// After a turn, begun at `now`, that found nothing to do.
  void wait(const Activity& engine, Time now);

 private:
  [[nodiscard]] Time time_to_poll(const Activity& engine, Time idle, bool beside_compute) const;
  void sleep(Time span);

  const Config& config_;
  Inbox& inbox_;
  shm::ShmTransport& transport_;
  const StatusDesk& desk_;
  bool shares_only_core_;
  Time last_work_ = steady_now();
  Yielder yielder_;
  std::uint64_t gate_news_ = 0;  ///< When it last meant to sleep.
  /// The program computed on our only core during the last sleep. A yield would lose the core for milliseconds.
  bool computing_ = false;
};

}  // namespace towline
