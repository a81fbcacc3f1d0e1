#pragma once

#include <cstddef>
#include <vector>

namespace towline {

/// What a receive matched.
struct Status {
  int source = 0;
  int tag = 0;
  std::size_t bytes = 0;
};

/// A message in memory that its receive has allocated.
template <class T>
struct MessageOf {
  Status status;
  std::vector<T> data;
};

using Message = MessageOf<std::byte>;

}  // namespace towline
