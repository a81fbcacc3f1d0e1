#pragma once

#include <cstdint>
#include <functional>

namespace bench {

/// The calls of `operator new` on all threads while `step` runs. It does not see MPI's `malloc`.
std::uint64_t count_allocations(const std::function<void()>& step);

/// Gives the free heap back to the system, forgets the peak, and returns the bytes that are still resident.
double settle_memory();

/// The most bytes that were resident since `settle_memory`.
double peak_memory();

}  // namespace bench
