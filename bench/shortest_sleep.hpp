#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace bench {

/// The quickest of some sleeps of a microsecond. That is tens of microseconds on Linux, but a sandbox's timer may be
/// far coarser, and then so is every latency in which a thread sleeps between polls.
inline double shortest_sleep_seconds() {
  using Clock = std::chrono::steady_clock;
  Clock::duration shortest = Clock::duration::max();
  for (int tries = 0; tries < 20; ++tries) {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(std::chrono::microseconds(1));
    shortest = std::min(shortest, Clock::now() - start);
  }
  return std::chrono::duration<double>(shortest).count();
}

}  // namespace bench
