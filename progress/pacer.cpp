#include "progress/pacer.hpp"

#include <algorithm>
#include <thread>

#include "progress/engine.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

/// A reply often comes this soon. Yielding to a thread that only waits for it would cost two context switches.
constexpr Time keep_core = 20us;
/// How long after its last work the thread polls without sleeping.
constexpr Time stay_awake = 200us;
/// After that it sleeps for this fraction of the time it has been idle, which bounds the delay that sleeping adds.
constexpr int sleep_divisor = 8;
/// With nothing pending, the only reason to wake is to answer peers.
constexpr Time idle_tick = 20ms;
/// A yield this long means that another thread computes on this core, which is then assumed for a while.
constexpr Time long_yield = 300us;
constexpr Time assume_contended = 100ms;

}  // namespace

void Pacer::hand_over() const {
  if (!config_.spin) std::this_thread::yield();
}

void Pacer::wait(const Engine& engine, Time now) {
  const Time idle = now - last_work_;
  const bool awaited = yielding_waiters.load(std::memory_order_relaxed) > 0;
  if (awaited) contended_until_ = {};
  // Chunks are on their way for milliseconds, and each wake-up takes tens of microseconds from the compute.
  const bool beside_compute = now < contended_until_ && (engine.chunks.on_the_wire() || !engine.sender.idle());

  if (config_.spin || (idle < keep_core && (awaited || beside_compute))) return;
  if (beside_compute) return inbox_.sleep(config_.max_sleep);
  if (idle < stay_awake) {
    std::this_thread::yield();
    if (steady_now() - now > long_yield) contended_until_ = now + assume_contended;
    return;
  }
  const bool waiting = engine.busy() || engine.departure.ending();
  inbox_.sleep(std::min(idle / sleep_divisor, waiting ? config_.max_sleep : std::max(idle_tick, config_.max_sleep)));
}

}  // namespace towline
