#include "progress/device/cuda/driver.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <optional>
#include <string>

#include <towline/error.hpp>

namespace towline::cuda {
namespace {

std::optional<Driver> load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) {
      throw Error(Errc::cuda, std::string("the CUDA driver has no ") + symbol +
                                  ": update it, or set TOWLINE_CUDA=false to use host memory only");
    }
  };
  Driver loaded;
  // The extra step lets cuda.h's macros turn a name into its versioned symbol first.
#define TOWLINE_SPELL(symbol) #symbol
#define TOWLINE_FIND(name) find(loaded.name, TOWLINE_SPELL(name));
  TOWLINE_DRIVER_CALLS(TOWLINE_FIND)
  return loaded;
}

std::string explain(CUresult result, const char* call) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (driver()->cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      driver()->cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return std::string(call) + " failed with CUDA error " + std::to_string(result);
  }
  return std::string(call) + " failed with " + name + ": " + text;
}

}  // namespace

const Driver* driver() {
  static const std::optional<Driver> loaded = load();
  return loaded ? &*loaded : nullptr;
}

void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw Error(Errc::cuda, explain(result, call));
}

bool complete(CUresult result, const char* call) {
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, call);
  return true;
}

void check_release(CUresult result, const char* call) noexcept {
  // At exit the driver may be gone first. A poisoned context fails every call, so one warning is enough.
  static std::atomic_flag warned;
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED || warned.test_and_set()) return;
  std::fprintf(stderr, "[towline] warning: %s\n", explain(result, call).c_str());
}

void adopt_context(CUcontext context) {
  thread_local bool ignoring_captures = false;
  if (!ignoring_captures) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    TOWLINE_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    ignoring_captures = true;
  }
  // Asked each time, since a CUDA-aware MPI and the calls of mpi::submit may switch the progress thread's context too.
  CUcontext current = nullptr;
  TOWLINE_CUDA(cuCtxGetCurrent, &current);
  if (current != context) TOWLINE_CUDA(cuCtxSetCurrent, context);
}

InContext::InContext(CUcontext context) {
  TOWLINE_CUDA(cuCtxPushCurrent, context);
  const CUresult result = driver()->cuThreadExchangeStreamCaptureMode(&mode_);
  if (result != CUDA_SUCCESS) TOWLINE_CUDA_RELEASE(cuCtxPopCurrent, &context);
  check(result, "cuThreadExchangeStreamCaptureMode");
}

InContext::~InContext() {
  TOWLINE_CUDA_RELEASE(cuThreadExchangeStreamCaptureMode, &mode_);
  CUcontext popped = nullptr;
  TOWLINE_CUDA_RELEASE(cuCtxPopCurrent, &popped);
}

}  // namespace towline::cuda
