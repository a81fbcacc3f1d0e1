#pragma once

// The arguments of the tests' kernels, each of which takes one struct. kernels.cu has them for a real GPU, and
// simulator/launches.cpp for the simulated one.

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define KERNELS_ANYWHERE __host__ __device__
#else
#define KERNELS_ANYWHERE
#endif

namespace kernels {

/// In pinned memory, where both the host and a running kernel see them.
struct Flags {
  std::int32_t begun;
  std::int32_t released;
  std::int32_t over;
};

/// For `hold`, which runs until it is released, or for that long.
struct Hold {
  Flags* flags;
  std::int64_t nanoseconds;
};

/// For `fill`, which writes the seed's values, and `count_wrong`, which adds to `wrong` for each that it does not find.
struct Pattern {
  std::int32_t* data;
  std::size_t count;
  int seed;
  unsigned long long* wrong;
};

/// It has 24 bits, so that sums over ranks do not overflow. The second term keeps it from repeating every 64 MiB.
KERNELS_ANYWHERE inline std::int32_t value_at(int seed, std::size_t index) {
  const std::size_t mixed = (index + 1) * 2654435761U + (index >> 24) + static_cast<std::size_t>(seed) * 40503;
  return static_cast<std::int32_t>(mixed & 0xffffff);
}

}  // namespace kernels
