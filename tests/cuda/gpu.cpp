#include "gpu.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "bench/local_rank.hpp"
#include "launches.hpp"

namespace gpu {
namespace {

/// For destructors, which cannot throw.
void check_release(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "%s: %s\n", function, message_of(result).c_str());
  std::abort();
}

#define RELEASE(function, ...) check_release(DRIVER(function)(__VA_ARGS__), #function)

int device_count() {
  CU(cuInit, 0);
  int count = 0;
  CU(cuDeviceGetCount, &count);
  if (count == 0) throw std::runtime_error("the driver reports no GPU");
  return count;
}

CUdevice device_at(int ordinal) {
  CU(cuInit, 0);
  CUdevice device = 0;
  CU(cuDeviceGet, &device, ordinal);
  return device;
}

CUcontext primary_context(int device) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[device];
  if (context != nullptr) return context;
  CU(cuDevicePrimaryCtxRetain, &context, device_at(device));
  const Use use(context);
  load_kernels();
  return context;
}

}  // namespace

void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(function + (" in the test itself: " + message_of(result)));
}

std::string message_of(CUresult result) {
  const char* text = nullptr;
  return DRIVER(cuGetErrorString)(result, &text) == CUDA_SUCCESS ? text : "error " + std::to_string(result);
}

int own_device() { return bench::local_rank() % device_count(); }

int second_device() { return (own_device() + 1) % device_count(); }

bool has_primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  CU(cuDevicePrimaryCtxGetState, device_at(device), &flags, &active);
  return active != 0;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  CU(cuCtxGetCurrent, &context);
  return context;
}

simulator::Counts counts() {
  simulator::Counts result;
  DRIVER(simulator_counts)(&result);
  return result;
}

Use::Use(int device) : Use(primary_context(device)) {}

Use::Use(CUcontext context) { CU(cuCtxPushCurrent, context); }

Use::~Use() {
  CUcontext popped = nullptr;
  RELEASE(cuCtxPopCurrent, &popped);
}

CreatedContext::CreatedContext() {
#if CUDA_VERSION >= 13000
  CUctxCreateParams parameters{};
  CU(cuCtxCreate, &handle_, &parameters, 0, device_at(own_device()));
#else
  CU(cuCtxCreate, &handle_, 0, device_at(own_device()));
#endif
}

CreatedContext::~CreatedContext() { RELEASE(cuCtxDestroy, handle_); }

Stream::Stream(unsigned flags) { CU(cuStreamCreate, &handle_, flags); }

Stream::~Stream() { RELEASE(cuStreamDestroy, handle_); }

Event::Event() { CU(cuEventCreate, &handle_, CU_EVENT_DISABLE_TIMING); }

Event::Event(CUstream stream) : Event() { CU(cuEventRecord, handle_, stream); }

Event::~Event() { RELEASE(cuEventDestroy, handle_); }

Capture::Capture(CUstream stream) : stream_(stream) { CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }

Capture::~Capture() {
  CUgraph graph = nullptr;
  if (!ended_ && DRIVER(cuStreamEndCapture)(stream_, &graph) == CUDA_SUCCESS) RELEASE(cuGraphDestroy, graph);
}

std::size_t Capture::end() {
  ended_ = true;
  CUgraph graph = nullptr;
  CU(cuStreamEndCapture, stream_, &graph);
  std::size_t nodes = 0;
  CU(cuGraphGetNodes, graph, nullptr, &nodes);
  CU(cuGraphDestroy, graph);
  return nodes;
}

const char* name_of(Memory memory) {
  constexpr std::array names{"pageable", "pinned", "device", "managed", "pool", "mapped"};
  return names.at(static_cast<std::size_t>(memory));
}

Values pattern(int seed, std::size_t count) {
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = kernels::value_at(seed, i);
  return values;
}

Array::Array(Memory memory, std::size_t count)
    : memory_(memory), count_(count), bytes_(std::max<std::size_t>(count, 1) * sizeof(std::int32_t)) {
  CUdeviceptr pointer = 0;
  void* host = nullptr;
  switch (memory) {
    case Memory::pageable:
      pageable_.resize(count);
      host = pageable_.data();
      break;
    case Memory::pinned: CU(cuMemHostAlloc, &host, bytes_, CU_MEMHOSTALLOC_PORTABLE); break;
    case Memory::device: CU(cuMemAlloc, &pointer, bytes_); break;
    case Memory::managed: CU(cuMemAllocManaged, &pointer, bytes_, CU_MEM_ATTACH_GLOBAL); break;
    case Memory::pool:
      CU(cuMemAllocAsync, &pointer, bytes_, stream_.get());
      CU(cuStreamSynchronize, stream_.get());
      break;
    case Memory::mapped: pointer = map_in_two_pieces(); break;
  }
  data_ = on_host() ? static_cast<std::int32_t*>(host) : reinterpret_cast<std::int32_t*>(pointer);
}

Array::Array(Memory memory, const Values& values) : Array(memory, values.size()) { write(values); }

/// Like PyTorch's expandable segments: one address range over several physical allocations, with the array across
/// their boundary.
CUdeviceptr Array::map_in_two_pieces() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CU(cuCtxGetDevice, &properties.location.id);
  std::size_t granularity = 0;
  CU(cuMemGetAllocationGranularity, &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  const std::size_t piece = (bytes_ / 2 / granularity + 1) * granularity;
  bytes_ = 2 * piece;
  CUdeviceptr base = 0;
  CU(cuMemAddressReserve, &base, bytes_, 0, 0, 0);
  for (const CUdeviceptr place : {base, base + piece}) {
    CUmemGenericAllocationHandle handle = 0;
    CU(cuMemCreate, &handle, piece, &properties, 0);
    CU(cuMemMap, place, piece, 0, handle, 0);
    CU(cuMemRelease, handle);
  }
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CU(cuMemSetAccess, base, bytes_, &access, 1);
  return base + piece - count_ / 2 * sizeof(std::int32_t);
}

Array::~Array() {
  const Use use(context_);
  switch (memory_) {
    case Memory::pageable: break;
    case Memory::pinned: RELEASE(cuMemFreeHost, data_); break;
    case Memory::device:
    case Memory::managed: RELEASE(cuMemFree, address()); break;
    case Memory::pool: RELEASE(cuMemFreeAsync, address(), stream_.get()); break;
    case Memory::mapped: {
      const CUdeviceptr middle = address(count_ / 2);
      RELEASE(cuMemUnmap, middle - bytes_ / 2, bytes_ / 2);
      RELEASE(cuMemUnmap, middle, bytes_ / 2);
      RELEASE(cuMemAddressFree, middle - bytes_ / 2, bytes_);
    }
  }
}

CUdeviceptr Array::address(std::size_t index) const { return reinterpret_cast<CUdeviceptr>(data_ + index); }

void Array::copy_now(CUdeviceptr to, CUdeviceptr from, std::size_t count) const {
  if (count == 0) return;
  const Use use(context_);
  CU(cuMemcpyAsync, to, from, count * sizeof(std::int32_t), stream_.get());
  CU(cuStreamSynchronize, stream_.get());
}

void Array::write(const Values& values, std::size_t first) {
  if (on_host()) {
    std::copy(values.begin(), values.end(), data_ + first);
  } else {
    copy_now(address(first), reinterpret_cast<CUdeviceptr>(values.data()), values.size());
  }
}

Values Array::read(std::size_t first, std::size_t count) const {
  if (on_host()) return {data_ + first, data_ + first + count};
  Values values(count);
  copy_now(reinterpret_cast<CUdeviceptr>(values.data()), address(first), count);
  return values;
}

Values Array::read() const {
  if (simulated() && DRIVER(simulator_work_queued_on)(data_) > 0) {
    throw std::runtime_error("a queued copy still uses an array that should be the program's again");
  }
  return read(0, count_);
}

void Array::assign_on(CUstream stream, const Array& source) {
  if (count_ == 0) return;
  if (!on_host()) return CU(cuMemcpyAsync, address(), source.address(), count_ * sizeof(std::int32_t), stream);
  // A copy between host buffers would block this thread.
  source_ = &source;
  const CUhostFn assign = [](void* argument) {
    const auto& array = *static_cast<const Array*>(argument);
    std::copy_n(array.source_->data_, array.count_, array.data_);
  };
  CU(cuLaunchHostFunc, stream, assign, this);
}

std::string difference(const Values& actual, const Values& expected) {
  if (actual == expected) return "none";
  if (actual.size() != expected.size()) {
    return std::to_string(actual.size()) + " values instead of " + std::to_string(expected.size());
  }
  const auto [found, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return "value " + std::to_string(found - actual.begin()) + " of " + std::to_string(actual.size()) + " is " +
         std::to_string(*found) + " instead of " + std::to_string(*wanted);
}

}  // namespace gpu
