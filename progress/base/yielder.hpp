#pragma once

#include <thread>

#include "progress/base/time.hpp"

namespace towline {

/// Yields the core, and notices when that is costly. A yield is the cheapest wait while only Towline's threads want the
/// core, but a thread that computes keeps it for milliseconds. So after one long yield, compute is assumed for a while.
class Yielder {
 public:
  /// How long after its last work a thread yields, before it sleeps.
  static constexpr Time stay_awake = std::chrono::microseconds(200);
  /// A reply often comes this soon, so beside compute a thread that expects one polls for this long.
  static constexpr Time keep_core = std::chrono::microseconds(20);

  [[nodiscard]] bool contended(Time now) const { return now < contended_until_; }
  void forget() { contended_until_ = {}; }
  void yield(Time now) {
    std::this_thread::yield();
    if (steady_now() - now > std::chrono::microseconds(300)) contended_until_ = now + std::chrono::milliseconds(100);
  }

 private:
  Time contended_until_{};
};

}  // namespace towline
