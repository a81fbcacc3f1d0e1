// The part of CUDA's runtime API that torch needs, over the simulated driver. It is loaded ahead of the real runtime,
// which gets every other call and fails it for want of a real driver. The two APIs number their errors alike.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <mutex>
#include <string>
#include <utility>

#include "controls.hpp"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t noted(CUresult result) {
  if (result != CUDA_SUCCESS) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

CUresult use_device(int device) {
  static std::mutex mutex;
  static std::array<CUcontext, simulator::device_count> primaries{};
  if (device < 0 || device >= simulator::device_count) return CUDA_ERROR_INVALID_DEVICE;
  const std::lock_guard lock(mutex);
  if (primaries[device] == nullptr) {
    if (const CUresult result = cuInit(0)) return result;
    if (const CUresult result = cuDevicePrimaryCtxRetain(&primaries[device], device)) return result;
  }
  return cuCtxSetCurrent(primaries[device]);
}

bool has_context() {
  CUcontext context = nullptr;
  return cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr;
}

/// Like the real runtime, it gives a thread that has no context the first GPU's.
template <class Function, class... Arguments>
cudaError_t forward(Function function, Arguments... arguments) {
  const CUresult entered = has_context() ? CUDA_SUCCESS : use_device(0);
  return noted(entered != CUDA_SUCCESS ? entered : function(arguments...));
}

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaDriverGetVersion(int* version) { return noted(cuDriverGetVersion(version)); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* found) {
  *function = dlsym(RTLD_DEFAULT, (std::string(symbol) + "_v2").c_str());
  if (*function == nullptr) *function = dlsym(RTLD_DEFAULT, symbol);
  // For expandable segments torch demands many functions, of which it calls few.
  if (*function == nullptr) *function = reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  const CUresult result = cuInit(0);
  return noted(result != CUDA_SUCCESS ? result : cuDeviceGetCount(count));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->major = 9;                              // torch warns about a GPU that it has no kernels for.
  properties->totalGlobalMem = std::size_t{1} << 30;  // An expandable segment reserves as many addresses.
  return noted(cuDeviceGetName(properties->name, sizeof properties->name, device));
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return has_context() ? noted(cuCtxGetDevice(device)) : cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return noted(use_device(device)); }
cudaError_t cudaDeviceSynchronize() { return forward(cuCtxSynchronize); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return noted(cuDeviceCanAccessPeer(can, device, peer));
}

// Memory.

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return forward(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(pointer), bytes);
}
cudaError_t cudaFree(void* pointer) { return forward(cuMemFree, address_of(pointer)); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return forward(cuMemHostAlloc, pointer, bytes, flags);
}
cudaError_t cudaFreeHost(void* pointer) { return forward(cuMemFreeHost, pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> results{&attributes->type, &attributes->device};
  return noted(cuPointerGetAttributes(asked.size(), asked.data(), results.data(), address_of(pointer)));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return forward(cuMemcpyAsync, address_of(to), address_of(from), bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/, size_t bytes,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

// Streams. The simulated driver has no priorities.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return forward(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return forward(cuStreamQuery, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return forward(cuStreamSynchronize, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return forward(cuStreamWaitEvent, stream, event, flags);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return forward(cuLaunchHostFunc, stream, function, argument);
}

// Events.

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return forward(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return noted(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return forward(cuEventRecord, event, stream); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return noted(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return noted(cuEventSynchronize(event)); }

/// DDP times its steps for its log. The simulated driver keeps no time.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t end) {
  *milliseconds = 0;
  return cudaEventQuery(end);
}

// Graph capture.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return noted(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return forward(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return forward(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return forward(cuStreamEndCapture, stream, graph);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return forward(cuGraphGetNodes, graph, nodes, count);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return forward(cuGraphDestroy, graph); }

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  if (id != nullptr) *id = address_of(stream);
  return cudaStreamIsCapturing(stream, status);
}
