#include "kernel.hpp"

namespace bench::device {
namespace {

__device__ float sink;

__global__ void work(std::size_t units, float factor) {
  float value = static_cast<float>(threadIdx.x);
  for (std::size_t unit = 0; unit < units; ++unit) {
#pragma unroll 32
    for (int i = 0; i < 1024; ++i) value = fmaf(value, factor, 1.0F);
  }
  // Never true, but the compiler cannot know, and so keeps the loop.
  if (value < 0) sink = value;
}

}  // namespace

cudaError_t launch_work(cudaStream_t stream, int multiprocessors, std::size_t units) {
  work<<<4 * multiprocessors, 256, 0, stream>>>(units, 0.5F);
  return cudaGetLastError();
}

}  // namespace bench::device
