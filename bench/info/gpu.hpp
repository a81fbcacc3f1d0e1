#pragma once

#include <string>

namespace info {

/// The GPUs that this rank sees, or why it sees none. It makes no context.
std::string describe_gpus();

/// Starts the job, and moves device memory between its ranks in direct mode. It throws if that fails, or crashes.
void probe_direct();

}  // namespace info
