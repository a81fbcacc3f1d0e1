#pragma once

#include <string>

namespace info {

/// Checks messages and a reduction in a runtime of its own, on all ranks together. It returns a summary, or throws.
std::string self_test();

}  // namespace info
