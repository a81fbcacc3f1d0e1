// Allocating and freeing every kind of memory.

#include <sys/mman.h>
#include <unistd.h>

#include "driver.hpp"

namespace simulator {
namespace {

using Kind = Allocation::Kind;

constexpr std::size_t mapping_granularity = 64 << 10;

std::byte* map(std::size_t bytes, int protection) {
  void* address = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(address);
}

/// The real driver maps managed memory from /dev/nvidia-uvm, and that name shows in /proc/self/maps.
std::byte* map_managed(std::size_t bytes) {
  const int file = memfd_create("nvidia-uvm", MFD_CLOEXEC);
  const bool sized = file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0;
  void* address = sized ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  require(address != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(address);
}

Allocation& allocate(Kind kind, std::size_t bytes, Context* context, void* registered = nullptr) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE);
  const auto allocation = std::make_shared<Allocation>(kind, bytes, context, registered);
  driver().allocations[reinterpret_cast<CUdeviceptr>(allocation->address)] = allocation;
  ++driver().counts.allocations;
  return *allocation;
}

CUdeviceptr address_of(const Allocation& allocation) { return reinterpret_cast<CUdeviceptr>(allocation.address); }

/// The context for a call that allocates or frees outside any stream's order.
Context& allocating_context() {
  Context& context = current_context();
  require_no_capture();
  return context;
}

/// Queued work keeps the bytes alive.
void release(CUdeviceptr pointer, Kind kind) {
  const auto found = driver().allocations.find(pointer);
  require(found != driver().allocations.end() && found->second->kind == kind, CUDA_ERROR_INVALID_VALUE);
  driver().allocations.erase(found);
}

Allocation& reservation_at(CUdeviceptr pointer, std::size_t bytes) {
  const auto allocation = allocation_at(pointer);
  require(allocation && allocation->kind == Kind::mapped && bytes % mapping_granularity == 0 &&
              pointer + bytes <= address_of(*allocation) + allocation->bytes,
          CUDA_ERROR_INVALID_VALUE);
  return *allocation;
}

}  // namespace

Allocation::Allocation(Kind kind, std::size_t bytes, Context* context, void* registered)
    : kind(kind), bytes(bytes), context(context), device(context != nullptr ? context->device : -1) {
  shadow = static_cast<std::byte*>(registered);
  if (kind != Kind::registered)
    shadow = kind == Kind::managed ? map_managed(bytes) : map(bytes, PROT_READ | PROT_WRITE);
  address = kind == Kind::device || kind == Kind::pool || kind == Kind::mapped ? map(bytes, PROT_NONE) : shadow;
}

Allocation::~Allocation() {
  if (address != shadow) munmap(address, bytes);
  if (kind != Kind::registered) munmap(shadow, bytes);
}

std::shared_ptr<Allocation> allocation_at(CUdeviceptr pointer) {
  auto found = driver().allocations.upper_bound(pointer);
  if (found == driver().allocations.begin()) return nullptr;
  --found;
  return pointer - found->first < found->second->bytes ? found->second : nullptr;
}

void free_allocations_of(const Context& context) {
  std::erase_if(driver().allocations, [&](const auto& entry) { return entry.second->context == &context; });
}

}  // namespace simulator

using namespace simulator;

CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  return call(__func__, [&] { *pointer = address_of(allocate(Kind::device, bytes, &allocating_context())); });
}

CUresult cuMemAllocManaged(CUdeviceptr* pointer, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { *pointer = address_of(allocate(Kind::managed, bytes, &allocating_context())); });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return call(__func__, [&] {
    const int device = allocating_context().device;
    ++driver().counts.frees_waiting;
    synchronize_device(device);
    --driver().counts.frees_waiting;
    driver().work_done.notify_all();
    const auto allocation = allocation_at(pointer);
    release(pointer, allocation && allocation->kind == Kind::managed ? Kind::managed : Kind::device);
  });
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    Context& context = allocating_context();
    synchronize_device(context.device);
    *pointer = allocate(Kind::pinned, bytes, &context).address;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    synchronize_device(allocating_context().device);
    release(reinterpret_cast<CUdeviceptr>(pointer), Kind::pinned);
  });
}

CUresult cuMemHostRegister(void* pointer, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    require(!allocation_at(reinterpret_cast<CUdeviceptr>(pointer)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    allocate(Kind::registered, bytes, &allocating_context(), pointer);
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call(__func__, [&] {
    require(allocation_at(reinterpret_cast<CUdeviceptr>(pointer)) != nullptr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    const auto page = reinterpret_cast<std::uintptr_t>(pointer) / getpagesize() * getpagesize();
    if (msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) != 0) undefined_behaviour("registered memory was unmapped");
    synchronize_device(allocating_context().device);
    release(reinterpret_cast<CUdeviceptr>(pointer), Kind::registered);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    const int device = stream_at(stream).context->device;
    Allocation& allocation = allocate(Kind::pool, bytes, nullptr);
    allocation.device = device;
    *pointer = address_of(allocation);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  return call(__func__, [&] {
    stream_at(stream);
    release(pointer, Kind::pool);
  });
}

// Virtual memory management. A reservation is one allocation on one device, and a handle is its device plus one.

CUresult cuMemGetAllocationGranularity(std::size_t* granularity, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return call(__func__, [&] { *granularity = mapping_granularity; });
}

CUresult cuMemAddressReserve(CUdeviceptr* pointer, std::size_t bytes, std::size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long /*flags*/) {
  return call(__func__, [&] { *pointer = address_of(allocate(Kind::mapped, bytes, nullptr)); });
}

CUresult cuMemAddressFree(CUdeviceptr pointer, std::size_t /*bytes*/) {
  return call(__func__, [&] { release(pointer, Kind::mapped); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {
  return call(__func__, [&] {
    require(bytes % mapping_granularity == 0, CUDA_ERROR_INVALID_VALUE);
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    *handle = device_at(properties->location.id).primary.device + 1;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call(__func__, [&] { require(handle > 0 && handle <= device_count, CUDA_ERROR_INVALID_VALUE); });
}

CUresult cuMemMap(CUdeviceptr pointer, std::size_t bytes, std::size_t /*offset*/, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return call(__func__, [&] { reservation_at(pointer, bytes).device = static_cast<int>(handle) - 1; });
}

CUresult cuMemUnmap(CUdeviceptr pointer, std::size_t bytes) {
  return call(__func__, [&] {
    Allocation& allocation = reservation_at(pointer, bytes);
    if (work_queued_on(allocation) > 0) undefined_behaviour("memory was unmapped under queued work");
    allocation.device = -1;
  });
}

CUresult cuMemSetAccess(CUdeviceptr pointer, std::size_t bytes, const CUmemAccessDesc* access, std::size_t count) {
  return call(__func__, [&] {
    require(count == 1 && access->location.id == reservation_at(pointer, bytes).device, CUDA_ERROR_NOT_SUPPORTED);
  });
}
