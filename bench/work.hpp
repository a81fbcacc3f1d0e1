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
  const Contender alone{"", Library::mpi, [&](const Turn& turn) { return Sample{{turn.time(work)}}; }};
  double best = take_turn(alone).figures[0];
  for (int i = 0; i < 2; ++i) best = std::min(best, take_turn(alone).figures[0]);
  return best;
}

/// The amount of `work` that takes about `seconds`.
template <class F>
std::size_t amount_for(double seconds, F work) {
  constexpr std::size_t trial = 2000;
  return std::max<std::size_t>(1, static_cast<std::size_t>(trial * seconds / calibrate([&] { work(trial); })));
}

}  // namespace bench
