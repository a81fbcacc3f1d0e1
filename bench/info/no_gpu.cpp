// For a build without the CUDA toolkit.

#include <stdexcept>

#include "gpu.hpp"

namespace info {

std::string describe_gpus() { return "no GPU support: built without the CUDA toolkit"; }

void probe_direct() { throw std::runtime_error("--probe-direct needs a build with the CUDA toolkit"); }

}  // namespace info
