#pragma once

// Compute in the benchmarks is a fixed amount of work, not a fixed time, so that it takes longer when something else
// takes the core.

#include <algorithm>
#include <cstddef>

#include "contest.hpp"

namespace bench {

/// The shortest of a few times that `work` takes with all ranks at it.
template <class F>
double calibrate(F work) {
  const Turn alone{Library::mpi, 1};
  const auto measure = [&] { return of_all_ranks({{alone.time(work)}}).figures[0]; };
  double best = measure();
  for (int i = 0; i < 2; ++i) best = std::min(best, measure());
  return best;
}

/// The amount of `work` that takes about `seconds`.
template <class F>
std::size_t amount_for(double seconds, F work) {
  const auto scale = [&](std::size_t trial, double target) {
    const double taken = calibrate([&] { work(trial); });
    return std::max<std::size_t>(1, static_cast<std::size_t>(static_cast<double>(trial) * target / taken));
  };
  // The first estimate comes from too short a run to trust.
  return scale(scale(1000, seconds / 3), seconds);
}

}  // namespace bench
