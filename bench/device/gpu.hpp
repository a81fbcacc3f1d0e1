#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "kernel.hpp"
#include "pattern.hpp"

namespace bench::device {

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(error));
}

template <auto release>
struct Release {
  template <class T>
  void operator()(T* handle) const {
    const cudaError_t error = release(handle);
    if (error != cudaSuccess) std::fprintf(stderr, "towline-bench: CUDA failed: %s\n", cudaGetErrorString(error));
  }
};

/// A non-blocking stream on the current GPU.
class Stream {
 public:
  Stream() {
    int gpu = 0;
    check_cuda(cudaGetDevice(&gpu));
    check_cuda(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, gpu));
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
  }

  [[nodiscard]] cudaStream_t get() const { return stream_.get(); }
  void launch(std::size_t work) const {
    if (work > 0) check_cuda(launch_work(get(), multiprocessors_, work));
  }
  void synchronize() const { check_cuda(cudaStreamSynchronize(get())); }

 private:
  std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>> stream_;
  int multiprocessors_ = 0;
};

/// Floats on the GPU, with the stream that produces them, and as many pinned floats for staging by hand.
class Floats {
 public:
  explicit Floats(std::size_t count) {
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, count * sizeof(float)));
    device_.reset(static_cast<float*>(memory));
    check_cuda(cudaMallocHost(&memory, count * sizeof(float)));
    pinned_.reset(static_cast<float*>(memory));
  }

  [[nodiscard]] float* device() const { return device_.get(); }
  [[nodiscard]] float* pinned() const { return pinned_.get(); }
  [[nodiscard]] const Stream& stream() const { return stream_; }

  /// Both copies are complete on return.
  void download(std::size_t count) const { copy(pinned(), device(), count, cudaMemcpyDeviceToHost); }
  void upload(std::size_t count) const { copy(device(), pinned(), count, cudaMemcpyHostToDevice); }

  void fill(Pattern pattern, std::size_t count) const {
    pattern.fill({pinned(), count});
    upload(count);
  }

  [[nodiscard]] std::uint64_t count_wrong(Pattern pattern, std::size_t count) const {
    download(count);
    return pattern.count_wrong({pinned(), count});
  }

 private:
  void copy(float* to, const float* from, std::size_t count, cudaMemcpyKind kind) const {
    check_cuda(cudaMemcpyAsync(to, from, count * sizeof(float), kind, stream_.get()));
    stream_.synchronize();
  }

  Stream stream_;
  std::unique_ptr<float, Release<cudaFree>> device_;
  std::unique_ptr<float, Release<cudaFreeHost>> pinned_;
};

}  // namespace bench::device
