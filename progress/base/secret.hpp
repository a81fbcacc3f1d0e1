#pragma once

#include <unistd.h>

#include <array>
#include <cstdint>

#include "progress/base/descriptor.hpp"

namespace towline {

/// 128 random bits, by which a process shows that it was told where to connect.
struct Secret {
  /// Throws `std::system_error`.
  static Secret make() {
    Secret secret;
    check_system(getentropy(secret.words.data(), sizeof secret.words) == 0);
    return secret;
  }

  /// It takes the same time wherever the two differ.
  bool operator==(const Secret& other) const {
    return ((words[0] ^ other.words[0]) | (words[1] ^ other.words[1])) == 0;
  }

  std::array<std::uint64_t, 2> words{};
};

}  // namespace towline
