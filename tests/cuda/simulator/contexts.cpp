// Devices, their contexts, and each thread's stack of contexts.

#include <cstdio>

#include "driver.hpp"

namespace simulator {
namespace {

/// Trivially destructible, since exit handlers make calls after the main thread's thread-local objects have gone.
struct ContextStack {
  std::array<Context*, 64> entries{};
  std::size_t depth = 0;

  [[nodiscard]] Context* top() const { return depth > 0 ? entries[depth - 1] : nullptr; }
  void push(Context& context) {
    if (depth == entries.size()) undefined_behaviour("contexts are pushed and never popped");
    entries[depth++] = &context;
  }
};

thread_local ContextStack stack;

CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

void retain(Context& context) {
  if (context.references++ == 0) ++driver().counts.contexts_made[context.device];
}

/// The last release takes the context's streams, events and memory with it, pinned memory included.
void release(Context& context) {
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (context.references == 1) synchronize_device(context.device);
  if (--context.references > 0) return;
  for (auto& [handle, stream] : driver().streams) stream.queue->streams -= stream.context == &context ? 1 : 0;
  std::erase_if(driver().streams, [&](const auto& entry) { return entry.second.context == &context; });
  std::erase_if(driver().events, [&](const auto& entry) { return entry.second.context == &context; });
  free_allocations_of(context);
  context.fault = CUDA_SUCCESS;
  context.legacy = nullptr;
  context.per_thread.clear();
  context.loaded.clear();
}

void create(CUcontext* handle, CUdevice device) {
  device_at(device);
  Context& context = driver().created_contexts.emplace_back();
  context.device = device;
  retain(context);
  stack.push(context);
  *handle = handle_of(&context);
}

}  // namespace

Device& device_at(int ordinal) {
  require(ordinal >= 0 && ordinal < device_count, CUDA_ERROR_INVALID_DEVICE);
  return driver().devices[ordinal];
}

Context& context_at(CUcontext handle) {
  require(handle != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  auto& context = *reinterpret_cast<Context*>(handle);
  require(context.references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

void require_healthy(const Context& context) { require(context.fault == CUDA_SUCCESS, context.fault); }

Context& current_context() {
  Context& context = context_at(handle_of(stack.top()));
  require_healthy(context);
  return context;
}

}  // namespace simulator

using namespace simulator;

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { *device = device_at(ordinal).primary.device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] { std::snprintf(name, length, "Simulated GPU %d", device_at(device).primary.device); });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return call(__func__, [&] { std::snprintf(id, length, "0000:%02x:00.0", device_at(device).primary.device + 1); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    device_at(device);
    *value = attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING || attribute == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY ||
             attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = multiprocessors;
    if (attribute == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) *value = threads_per_multiprocessor;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call(__func__, [&] {
    device_at(device);
    device_at(peer);
    *can = 0;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, [&] {
    *active = device_at(device).primary.references > 0;
    *flags = device_at(device).primary.flags;
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return call(__func__, [&] { device_at(device).primary.flags = flags; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call(__func__, [&] {
    retain(device_at(device).primary);
    *handle = handle_of(&device_at(device).primary);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] { release(device_at(device).primary); });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* handle, CUctxCreateParams* /*parameters*/, unsigned /*flags*/, CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext* handle, unsigned /*flags*/, CUdevice device) {
#endif
  return call(__func__, [&] { create(handle, device); });
}

CUresult cuCtxDestroy(CUcontext handle) {
  return call(__func__, [&] {
    Context& context = context_at(handle);
    require(&context != &device_at(context.device).primary, CUDA_ERROR_INVALID_CONTEXT);
    release(context);
    if (stack.top() == &context) --stack.depth;
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return call(__func__, [&] { *handle = handle_of(stack.top()); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call(__func__, [&] {
    Context* context = handle != nullptr ? &context_at(handle) : nullptr;
    if (stack.depth > 0) --stack.depth;
    if (context != nullptr) stack.push(*context);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return call(__func__, [&] { stack.push(context_at(handle)); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return call(__func__, [&] {
    require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (handle != nullptr) *handle = handle_of(stack.top());
    --stack.depth;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { *device = context_at(handle_of(stack.top())).device; });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    const Context& context = current_context();
    for (const auto& capture : driver().captures) {
      if (capture->origin->context == &context) break_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    synchronize_device(context.device);
    return context.fault;
  });
}
