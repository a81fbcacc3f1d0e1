#pragma once

#include <cuda.h>

namespace towline::cuda {

// clang-format off
#define TOWLINE_DRIVER_CALLS(X) \
  X(cuGetErrorName) X(cuGetErrorString) X(cuPointerGetAttributes) X(cuThreadExchangeStreamCaptureMode) \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) \
  X(cuDevicePrimaryCtxRelease) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxGetDevice) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamGetCtx) X(cuStreamIsCapturing) \
  X(cuStreamWaitEvent) X(cuStreamQuery) X(cuStreamSynchronize) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) \
  X(cuEventQuery) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemcpyAsync) \
  X(cuMemcpyPeerAsync)
// clang-format on

/// The driver's functions, found at run time so that one binary runs with or without a GPU. Each has the name and the
/// type that cuda.h gives it, `_v2` and all.
struct Driver {
#define TOWLINE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TOWLINE_DRIVER_CALLS(TOWLINE_DECLARE)
#undef TOWLINE_DECLARE
};

/// Null if this machine has no driver. Towline never initialises it: until the program does, all memory is the host's.
const Driver* driver();

/// Throws `cuda`, with the driver's message, unless `result` is success.
void check(CUresult result, const char* call);

/// Calls a driver function and checks the result.
#define TOWLINE_CUDA(name, ...) ::towline::cuda::check(::towline::cuda::driver()->name(__VA_ARGS__), #name)

/// Whether a query found its work complete. Throws if it found an error, which would never clear.
bool complete(CUresult result, const char* call);

/// Makes a context current for a scope, in which this thread's calls do not break a graph capture on another thread.
class InContext {
 public:
  explicit InContext(CUcontext context);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a context current on a thread of Towline's own, and exempts that thread from graph captures for good.
void adopt_context(CUcontext context);

/// Checks a call that releases something, where throwing is not possible, and warns of a failure.
void check_release(CUresult result, const char* call) noexcept;

#define TOWLINE_CUDA_RELEASE(name, ...) \
  ::towline::cuda::check_release(::towline::cuda::driver()->name(__VA_ARGS__), #name)

}  // namespace towline::cuda
