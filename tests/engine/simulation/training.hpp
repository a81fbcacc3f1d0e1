#pragma once

#include <cstdint>

#include <towline/log.hpp>

namespace towline::simulation {

/// Runs the manual's loop of a sum, a barrier and `survivors`, in a joined world whose ranks die, pause or withdraw,
/// and whose links fail. It checks that the job goes on wherever it may, in one part alone, and that all of that part
/// applied the same sums. Returns how many ranks finished.
int train_through_faults(std::uint64_t seed, LogLevel log_level);

/// Prints what a death costs each of this many ranks, and how many connections they have. Returns whether the means are
/// within a multiple of the logarithm.
bool report_recovery(int size);

}  // namespace towline::simulation
