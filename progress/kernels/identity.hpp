#pragma once

#include <cstddef>

#include <towline/detail/elements.hpp>
#include <towline/options.hpp>

namespace towline {

/// Writes `count` times the value that changes no other under `op`. For `min` and `max` of floats that is an infinity.
void fill_with_identity(void* to, std::size_t count, detail::Type type, Op op);

}  // namespace towline
