#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

// All that the engine knows of GPUs. cuda/ implements it, and so does the simulation in the tests.
namespace towline {

/// Rises after any gate of the process has fired or failed, and publishes that. The doorbell rings next.
inline constinit std::atomic<std::uint64_t> gate_news{0};

/// A point in a GPU's work.
class Gate {
 public:
  /// Whether the GPU has passed it. Throws `cuda` if it never will. It does not call the driver.
  virtual bool fired() = 0;
  /// Gives the gate back to its maker. Any thread may.
  virtual void release() noexcept = 0;

 protected:
  ~Gate() = default;
};

struct ReleaseGate {
  void operator()(Gate* gate) const noexcept { gate->release(); }
};
using GatePtr = std::unique_ptr<Gate, ReleaseGate>;

class Device;

/// An address, with the GPU that it is on. The host may touch it only if there is none.
struct Memory {
  std::byte* pointer = nullptr;
  Device* device = nullptr;

  Memory operator+(std::size_t bytes) const { return {pointer + bytes, device}; }
};

/// A GPU, as the progress thread uses it. No member waits for it.
class Device {
 public:
  /// Queues a copy whose ends are device memory, pinned memory or slots that it reaches. An error shows at the gate,
  /// once the copy has let go.
  virtual GatePtr copy(Memory to, Memory from, std::size_t bytes) = 0;
  /// Readies this thread for handing the GPU's memory to MPI. Throws `cuda`.
  virtual void make_current() = 0;
  /// The runtime's pinned memory, which is the same for all its GPUs.
  [[nodiscard]] virtual std::span<std::byte> pinned() const = 0;
  /// Whether it can copy to and from the node's shared slots for GPUs.
  [[nodiscard]] virtual bool reaches_slots() const = 0;

 protected:
  ~Device() = default;
};

}  // namespace towline
