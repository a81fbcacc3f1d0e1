#include "side_stream.hpp"

#include <dlfcn.h>

namespace towline::pytorch {
namespace {

constexpr int relaxed_capture_mode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

/// Sets the thread's mode, and returns the one that it had. torch offers this only to code that links CUDA.
std::optional<int> exchange_capture_mode(int mode) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static void* const exchange = driver != nullptr ? dlsym(driver, "cuThreadExchangeStreamCaptureMode") : nullptr;
  // It fails only once the driver is gone, and no capture is then left to disturb.
  if (exchange == nullptr || reinterpret_cast<int (*)(int*)>(exchange)(&mode) != 0) return std::nullopt;
  return mode;
}

}  // namespace

SideStream::SideStream(std::optional<c10::Device> gpu) {
  if (!gpu) return;
  // The pool is shared, and the program's streams and NCCL's come by default from its part with low priority.
  guard_.reset_stream(c10::impl::VirtualGuardImpl(gpu->type()).getStreamFromGlobalPool(*gpu, /*isHighPriority=*/true));
  outer_capture_mode_ = exchange_capture_mode(relaxed_capture_mode);
}

SideStream::~SideStream() {
  if (outer_capture_mode_) exchange_capture_mode(*outer_capture_mode_);
}

void SideStream::synchronize() const {
  if (const auto stream = guard_.current_stream()) stream->synchronize();
}

}  // namespace towline::pytorch
