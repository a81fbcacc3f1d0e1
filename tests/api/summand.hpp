#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "api/job.hpp"

/// One rank's buffer in a sum of ones. It holds bytes, which are quick to fill and compare under a sanitizer.
struct Summand {
  explicit Summand(std::size_t bytes) : data(bytes) { std::memset(data.data(), 1, bytes); }

  /// Does what a program may do once the buffer is its own again.
  void reuse() { std::memset(data.data(), reused, data.size()); }
  [[nodiscard]] bool holds(int value) const {
    return data.front() == value && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
  }

  static constexpr int reused = 77;
  std::vector<std::uint8_t> data;
};
