#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "progress/base/log.hpp"
#include "progress/base/shared_memory.hpp"

namespace towline::cuda {

/// The host memory that a runtime's GPUs copy to and from: a pool of its own, and the node's shared slots. It is set up
/// once, for all the GPUs.
class Pinned {
 public:
  Pinned(std::size_t bytes, std::vector<SharedRange> slots) : bytes_(bytes), slots_(std::move(slots)) {}

  /// A context must be current. If the driver will not pin the slots, this warns and does without them.
  void set_up(const Log& log);
  void free() noexcept;
  [[nodiscard]] bool ready() const { return start_.load(std::memory_order_acquire) != nullptr; }
  [[nodiscard]] std::span<std::byte> memory() const { return {start_.load(std::memory_order_acquire), bytes_}; }
  [[nodiscard]] bool has_slots() const { return ready() && !registered_.empty(); }

 private:
  void register_slots();
  void unregister_slots() noexcept;

  std::size_t bytes_;
  std::vector<SharedRange> slots_;
  /// They stay mapped past shutdown, since unregistering may wait for the whole GPU.
  std::vector<std::shared_ptr<std::byte>> registered_;
  std::atomic<std::byte*> start_{nullptr};  ///< Publishes that the set-up is done.
};

}  // namespace towline::cuda
