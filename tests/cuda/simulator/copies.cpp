// Copies and fills. They read and write when they run, not when they are queued.

#include <algorithm>
#include <cstring>
#include <utility>

#include "driver.hpp"

namespace simulator {
namespace {

/// Where the bytes at `pointer` really are. `work` then keeps their allocation alive; pageable memory has none.
std::byte* resolve(CUdeviceptr pointer, std::size_t bytes, Work& work) {
  require(pointer != 0, CUDA_ERROR_INVALID_VALUE);
  const auto allocation = allocation_at(pointer);
  if (!allocation) return reinterpret_cast<std::byte*>(pointer);
  const std::size_t offset = pointer - reinterpret_cast<CUdeviceptr>(allocation->address);
  require(allocation->device >= 0 && bytes <= allocation->bytes - offset, CUDA_ERROR_INVALID_VALUE);
  work.touches.push_back(allocation);
  return allocation->shadow + offset;
}

bool on_gpu(const std::shared_ptr<Allocation>& allocation) {
  return allocation && allocation->kind != Allocation::Kind::pinned && allocation->kind != Allocation::Kind::registered;
}

/// If a test counts the copies of the bytes at `device`, adds one whose other end is `host`.
void count_copy(CUdeviceptr device, CUdeviceptr host, std::size_t bytes, Way pinned, Way registered) {
  const auto counted = allocation_at(device);
  const auto other = allocation_at(host);
  if (!counted || counted->copies.empty() || !other || on_gpu(other)) return;
  auto& counts = counted->copies.at(other->kind == Allocation::Kind::registered ? registered : pinned);
  const std::size_t offset = device - reinterpret_cast<CUdeviceptr>(counted->address);
  for (std::size_t i = 0; i < bytes; ++i) ++counts[offset + i];
}

void copy(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes, CUstream handle) {
  current_context();
  Stream& stream = stream_at(handle);
  if (bytes == 0) return;
  Work work{.is_copy = true};
  std::byte* to = resolve(destination, bytes, work);
  const std::byte* from = resolve(source, bytes, work);
  if (destination < source + bytes && source < destination + bytes) undefined_behaviour("a copy overlaps itself");
  work.run = [=] { std::memcpy(to, from, bytes); };
  const bool pageable = work.touches.size() < 2;
  work.is_kernel = !pageable && std::all_of(work.touches.begin(), work.touches.end(), on_gpu) &&
                   work.touches[0]->device == work.touches[1]->device;
  count_copy(source, destination, bytes, Way::to_pinned, Way::to_registered);
  count_copy(destination, source, bytes, Way::from_pinned, Way::from_registered);
  launch(stream, std::move(work));
  if (pageable) {
    ++driver().counts.pageable_copies;
    wait_for(stream.last);
  }
}

}  // namespace
}  // namespace simulator

using namespace simulator;

void simulator_count_copies(const void* pointer) {
  const std::lock_guard lock(driver().mutex);
  Allocation& allocation = *allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  for (const Way way : {Way::to_pinned, Way::from_pinned, Way::to_registered, Way::from_registered})
    allocation.copies[way].assign(allocation.bytes, 0);
}

int simulator_copies_of(const void* pointer, Way way) {
  const std::lock_guard lock(driver().mutex);
  const auto& counts = allocation_at(reinterpret_cast<CUdeviceptr>(pointer))->copies.at(way);
  return std::equal(counts.begin() + 1, counts.end(), counts.begin()) ? counts[0] : -1;
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    // The GPUs have no peer access. Between them, this call then handles only memory that has a context.
    const auto to = allocation_at(destination);
    const auto from = allocation_at(source);
    const bool between_gpus = on_gpu(to) && on_gpu(from) && to->device != from->device;
    require(!between_gpus || (to->context != nullptr && from->context != nullptr), CUDA_ERROR_INVALID_VALUE);
    copy(destination, source, bytes, handle);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr destination, CUcontext destination_context, CUdeviceptr source,
                           CUcontext source_context, std::size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    for (const auto& [pointer, context] : {std::pair(destination, destination_context), {source, source_context}}) {
      const auto allocation = allocation_at(pointer);
      require(on_gpu(allocation) && allocation->device == context_at(context).device, CUDA_ERROR_INVALID_VALUE);
    }
    copy(destination, source, bytes, handle);
  });
}

CUresult cuMemsetD32Async(CUdeviceptr destination, unsigned value, std::size_t count, CUstream handle) {
  return call(__func__, [&] {
    current_context();
    Work work{.is_kernel = true};
    auto* to = reinterpret_cast<unsigned*>(resolve(destination, count * sizeof value, work));
    require(!work.touches.empty() && destination % sizeof value == 0, CUDA_ERROR_INVALID_VALUE);
    work.run = [=] { std::fill_n(to, count, value); };
    launch(stream_at(handle), std::move(work));
  });
}
