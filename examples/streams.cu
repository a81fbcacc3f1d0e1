// Device memory and streams. A kernel fills a buffer, Towline averages it over the ranks once that kernel has run, and
// another kernel computes meanwhile. Nothing synchronises the device, and it works with any MPI.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include <towline/towline.hpp>

namespace {

constexpr int count = 1 << 22;
constexpr int threads = 256;
constexpr int blocks = count / threads;

__global__ void fill(float* data, float value) { data[blockIdx.x * blockDim.x + threadIdx.x] = value; }

__global__ void add(float* sum, const float* data) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sum[i] += data[i];
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

struct Release {
  void operator()(float* memory) const { warn(cudaFree(memory)); }
  void operator()(cudaStream_t stream) const { warn(cudaStreamDestroy(stream)); }
  static void warn(cudaError_t error) {
    if (error != cudaSuccess) std::fprintf(stderr, "towline-streams: %s\n", cudaGetErrorString(error));
  }
};

std::unique_ptr<float, Release> device_floats() {
  float* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)));
  return {memory, {}};
}

std::unique_ptr<CUstream_st, Release> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, {}};
}

void run(int gpus) {
  const towline::Runtime runtime;
  const towline::Comm world = runtime.world();
  // The ranks of one host share out its GPUs, whatever their numbers in the world.
  check(cudaSetDevice(world.node().rank() % gpus));
  const auto gradient = device_floats();
  const auto weights = device_floats();
  const auto owned_stream = new_stream();
  const cudaStream_t stream = owned_stream.get();

  fill<<<blocks, threads, 0, stream>>>(gradient.get(), 2.0F * static_cast<float>(world.rank()));
  check(cudaGetLastError());
  // This returns at once. The transfer starts when all that the stream holds now has run.
  const auto averaged = world.all_reduce(towline::Buffer{gradient.get(), count}, towline::Op::avg, {.after = stream});

  // Later work on the stream runs beside the transfer, so it must leave the gradient alone.
  fill<<<blocks, threads, 0, stream>>>(weights.get(), 1.0F);
  const cudaError_t launched = cudaGetLastError();

  // Once the future is ready the buffer is ours again, to use on any stream or to free.
  averaged.get();
  check(launched);
  add<<<blocks, threads, 0, stream>>>(weights.get(), gradient.get());
  check(cudaGetLastError());

  std::vector<float> result(count);
  check(cudaMemcpyAsync(result.data(), weights.get(), count * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  // The mean of 0, 2, 4 and so on is one less than the number of ranks.
  if (std::count(result.begin(), result.end(), static_cast<float>(world.size())) != count) {
    throw std::runtime_error("the average is wrong");
  }
  std::printf("rank %d: all %d values are right\n", world.rank(), count);
}

}  // namespace

int main() {
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess || gpus == 0) {
    std::fprintf(stderr, "towline-streams: no usable GPU: %s\n",
                 cudaGetErrorString(error != cudaSuccess ? error : cudaErrorNoDevice));
    return 77;
  }
  try {
    run(gpus);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "towline-streams: %s\n", error.what());
    return 1;
  }
}
