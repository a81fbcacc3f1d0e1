#pragma once

#include <chrono>
#include <ctime>

namespace towline {

/// A duration, or a moment on the engine's clock, which starts at zero.
using Time = std::chrono::nanoseconds;

inline constexpr Time never = Time::max();

constexpr Time saturating_add(Time moment, Time delay) { return delay >= never - moment ? never : moment + delay; }

inline Time steady_now() { return std::chrono::steady_clock::now().time_since_epoch(); }
/// The wall clock, which is the one that hosts share.
inline Time wall_now() { return std::chrono::system_clock::now().time_since_epoch(); }
/// Reading a CPU clock fails only once its thread is gone, and gives zero then.
inline Time cpu_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Time(time.tv_nsec);
}

}  // namespace towline
