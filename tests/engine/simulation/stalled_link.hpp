#pragma once

namespace towline::simulation {

/// Shuts an MPI world down while an envelope is stuck between two ranks that are not neighbours in the tree. It checks
/// that the ranks wait for it calmly, and that they end whether or not the link heals in time.
void shut_down_over_stalled_links();

}  // namespace towline::simulation
