// What the driver tells about a pointer, with all that Open MPI's CUDA plugins ask and import.

#include <cstring>

#include "driver.hpp"

namespace simulator {
namespace {

using Kind = Allocation::Kind;

template <class T>
void put(void* result, T value) {
  std::memcpy(result, &value, sizeof(T));
}

std::shared_ptr<Allocation> known_allocation_at(CUdeviceptr pointer) {
  auto allocation = allocation_at(pointer);
  require(allocation && allocation->device >= 0, CUDA_ERROR_INVALID_VALUE);
  return allocation;
}

/// A device's default pool is named by the device's address.
std::uintptr_t pool_of(int device) { return reinterpret_cast<std::uintptr_t>(&device_at(device)); }

/// Writes an attribute at its real width. A pointer that CUDA does not know gets zeros.
void describe(const Allocation* allocation, CUpointer_attribute attribute, void* result) {
  const bool known = allocation != nullptr && allocation->device >= 0;
  const auto is = [&](Kind kind) { return known && allocation->kind == kind; };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!known) return put(result, 0U);
      return put<unsigned>(result,
                           is(Kind::pinned) || is(Kind::registered) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return put<void*>(result, known ? allocation->context : nullptr);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return put<int>(result, known ? allocation->device : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return put<unsigned>(result, is(Kind::managed));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return put<void*>(result, known ? allocation->address : nullptr);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return put<std::size_t>(result, known ? allocation->bytes : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put<std::uintptr_t>(result, is(Kind::pool) ? pool_of(allocation->device) : 0);
    default: require(false, CUDA_ERROR_NOT_SUPPORTED);
  }
}

CUmemAccess_flags access_from(const CUmemLocation& location, int owner) {
  const bool own = location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == owner;
  return own ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

}  // namespace
}  // namespace simulator

using namespace simulator;

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results, CUdeviceptr pointer) {
  return call(__func__, [&] {
    for (const Device& device : driver().devices) require_healthy(device.primary);
    const auto allocation = allocation_at(pointer);
    for (unsigned i = 0; i < count; ++i) describe(allocation.get(), attributes[i], results[i]);
  });
}

CUresult cuPointerGetAttribute(void* result, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return call(__func__, [&] { describe(known_allocation_at(pointer).get(), attribute, result); });
}

CUresult cuPointerSetAttribute(const void* /*value*/, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return call(__func__, [&] {
    known_allocation_at(pointer);
    require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* bytes, CUdeviceptr pointer) {
  return call(__func__, [&] {
    current_context();
    const auto allocation = allocation_at(pointer);
    require(allocation != nullptr, CUDA_ERROR_NOT_FOUND);
    if (base != nullptr) *base = reinterpret_cast<CUdeviceptr>(allocation->address);
    if (bytes != nullptr) *bytes = allocation->bytes;
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* pointer) {
  return call(__func__, [&] {
    const auto allocation = known_allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
    require(allocation->kind == Kind::mapped, CUDA_ERROR_INVALID_VALUE);
    *handle = allocation->device + 1;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  return call(__func__, [&] {
    *properties = {};
    properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties->location.id = device_at(static_cast<int>(handle) - 1).primary.device;
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr pointer) {
  return call(__func__, [&] { *flags = access_from(*location, known_allocation_at(pointer)->device); });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
  return call(__func__, [&] {
    require(pool != nullptr, CUDA_ERROR_INVALID_VALUE);
    *flags = access_from(*location, reinterpret_cast<const Device*>(pool)->primary.device);
  });
}

// The simulated GPUs share no memory between processes, as some real ones do not.

CUresult cuIpcGetMemHandle(CUipcMemHandle*, CUdeviceptr) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcOpenMemHandle(CUdeviceptr*, CUipcMemHandle, unsigned) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcCloseMemHandle(CUdeviceptr) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuIpcGetEventHandle(CUipcEventHandle*, CUevent) { return CUDA_ERROR_NOT_SUPPORTED; }
