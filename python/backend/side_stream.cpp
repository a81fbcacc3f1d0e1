#include "side_stream.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include <c10/util/StringUtil.h>
#include <towline/error.hpp>

namespace towline::pytorch {
namespace {

constexpr int relaxed_capture_mode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr unsigned non_blocking = 1;     // CU_STREAM_NON_BLOCKING
/// The driver clamps it to its highest, which lets a copy's kernel pass the program's queued ones.
constexpr int highest_priority = -1000;

/// A function of the driver that torch has loaded, or null. The backend links no CUDA. As with the dynamic linker, a
/// library that stands in front of the driver comes first.
void* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const global = dlsym(RTLD_DEFAULT, name);
  return global != nullptr || driver == nullptr ? global : dlsym(driver, name);
}

/// The arguments must have exactly the types of the function's parameters, but that any handle is a `void*`.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* const function = driver_function(name);
  if (function == nullptr) throw Error(Errc::cuda, c10::str("the CUDA driver has no ", name));
  const int result = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  if (result != 0) throw Error(Errc::cuda, c10::str(name, " failed with the CUDA driver's error ", result));
}

/// Sets the thread's mode, and returns the one that it had. torch offers this only to code that links CUDA.
std::optional<int> exchange_capture_mode(int mode) {
  static void* const exchange = driver_function("cuThreadExchangeStreamCaptureMode");
  // It fails only once the driver is gone, and no capture is then left to disturb.
  if (exchange == nullptr || reinterpret_cast<int (*)(int*)>(exchange)(&mode) != 0) return std::nullopt;
  return mode;
}

/// Every stream that torch hands out is from its pool, and so may be NCCL's or the program's as well.
c10::Stream create_stream(c10::Device gpu) {
  int device = 0;
  void* context = nullptr;
  void* handle = nullptr;
  call_driver("cuDeviceGet", &device, static_cast<int>(gpu.index()));
  // Neither is ever released: the stream serves until the process ends.
  call_driver("cuDevicePrimaryCtxRetain", &context, device);
  call_driver("cuCtxPushCurrent_v2", context);
  try {
    call_driver("cuStreamCreateWithPriority", &handle, non_blocking, highest_priority);
  } catch (const Error&) {
    call_driver("cuCtxPopCurrent_v2", &context);
    throw;
  }
  call_driver("cuCtxPopCurrent_v2", &context);
  // torch's id for a stream of others is its handle.
  const c10::Stream stream(c10::Stream::UNSAFE, gpu, reinterpret_cast<c10::StreamId>(handle));
  if (stream.native_handle() != handle) throw Error(Errc::cuda, "this torch does not accept the backend's own stream");
  return stream;
}

c10::Stream own_stream(c10::Device gpu) {
  struct Streams {
    std::mutex mutex;
    std::map<c10::DeviceIndex, c10::Stream> by_gpu;
  };
  // Never destroyed, since daemon threads may use it during exit.
  static auto* const streams = new Streams;
  const std::lock_guard lock(streams->mutex);
  if (!streams->by_gpu.contains(gpu.index())) streams->by_gpu.emplace(gpu.index(), create_stream(gpu));
  return streams->by_gpu.at(gpu.index());
}

}  // namespace

SideStream::RelaxedCapture::RelaxedCapture() : outer_mode(exchange_capture_mode(relaxed_capture_mode)) {}

SideStream::RelaxedCapture::~RelaxedCapture() {
  if (outer_mode) exchange_capture_mode(*outer_mode);
}

SideStream::SideStream(std::optional<c10::Device> gpu) {
  if (!gpu) return;
  relaxed_ = std::make_unique<RelaxedCapture>();
  guard_.reset_stream(own_stream(*gpu));
}

void SideStream::synchronize() const {
  if (const auto stream = guard_.current_stream()) stream->synchronize();
}

}  // namespace towline::pytorch
