#pragma once

#include <algorithm>
#include <cstddef>

namespace towline {

void copy_ahead(std::byte* to, const std::byte* from, std::size_t bytes);
/// Writes past the caches, on x86-64. A later store may publish the data, as it would after any other copy.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes);

/// Copies a payload. The ranges are apart, and may be null if they are empty.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes < 4096) {
    std::copy_n(from, bytes, to);
  } else {
    copy_ahead(to, from, bytes);
  }
}

}  // namespace towline
