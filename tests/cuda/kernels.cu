// The tests' kernels. They are built as a file that the driver loads, so the tests link no CUDA.

#include "kernels.hpp"

namespace {

__device__ std::int64_t nanoseconds_now() {
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ std::size_t first_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ std::size_t stride() { return std::size_t{gridDim.x} * blockDim.x; }

}  // namespace

/// One thread of each block watches the flag. The others wait for it, and so keep their places on the multiprocessor.
extern "C" __global__ void hold(kernels::Hold given) {
  volatile kernels::Flags* flags = given.flags;
  if (threadIdx.x == 0) {
    const std::int64_t deadline = nanoseconds_now() + given.nanoseconds;
    flags->begun = 1;
    __threadfence_system();
    for (std::int64_t now = nanoseconds_now(); flags->released == 0 && flags->over == 0 && now < deadline;) {
      // Each look crosses the bus, so a large grid looks less often.
      const std::int64_t next_look = now + 2000 * std::int64_t{gridDim.x};
      while (now < next_look) now = nanoseconds_now();
    }
    flags->over = 1;
    __threadfence_system();
  }
  __syncthreads();
}

extern "C" __global__ void fill(kernels::Pattern given) {
  for (std::size_t i = first_index(); i < given.count; i += stride()) given.data[i] = kernels::value_at(given.seed, i);
}

extern "C" __global__ void count_wrong(kernels::Pattern given) {
  unsigned long long wrong = 0;
  for (std::size_t i = first_index(); i < given.count; i += stride())
    wrong += given.data[i] != kernels::value_at(given.seed, i) ? 1 : 0;
  if (wrong > 0) atomicAdd(given.wrong, wrong);
}
