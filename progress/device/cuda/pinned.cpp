#include "progress/device/cuda/pinned.hpp"

#include <string>

#include <towline/error.hpp>

#include "progress/device/cuda/driver.hpp"

namespace towline::cuda {

void Pinned::set_up(const Log& log) {
  void* start = nullptr;
  TOWLINE_CUDA(cuMemHostAlloc, &start, bytes_, CU_MEMHOSTALLOC_PORTABLE);
  try {
    register_slots();
  } catch (const Error& error) {
    unregister_slots();
    log.write(
        LogLevel::warning,
        std::string("device data for this node's ranks takes one more copy, as shared memory cannot be pinned: ") +
            error.what());
  }
  start_.store(static_cast<std::byte*>(start), std::memory_order_release);
}

void Pinned::register_slots() {
  for (const SharedRange& range : slots_) {
    std::shared_ptr<std::byte> start = range.start.lock();
    if (!start) return unregister_slots();  // The runtime has shut down.
    TOWLINE_CUDA(cuMemHostRegister, start.get(), range.bytes, CU_MEMHOSTREGISTER_PORTABLE);
    registered_.push_back(std::move(start));
  }
}

void Pinned::unregister_slots() noexcept {
  for (const auto& start : registered_) TOWLINE_CUDA_RELEASE(cuMemHostUnregister, start.get());
  registered_.clear();
}

void Pinned::free() noexcept {
  unregister_slots();
  TOWLINE_CUDA_RELEASE(cuMemFreeHost, start_.exchange(nullptr));
}

}  // namespace towline::cuda
