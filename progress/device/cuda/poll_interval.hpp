#pragma once

#include <algorithm>

#include "progress/base/time.hpp"

namespace towline::cuda {

/// How long a GPU's thread sleeps between two looks at what is pending, when nothing has happened for `idle`. A gate is
/// seen at most that late. Only after a second, when a little delay no longer matters, does it grow again.
constexpr Time poll_interval(Time idle, Time max_sleep) {
  using namespace std::chrono_literals;
  return std::min(std::max(std::clamp<Time>(idle / 4, 10us, 120us), idle / 10'000), max_sleep);
}

}  // namespace towline::cuda
