#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace towline {

/// Keeps the ABA problem from a lock-free queue, by limiting how many threads can pass one that is stalled inside.
///
/// Boost.Lockfree tells one use of a node from the next by a 16-bit tag. If 65,536 pushes passed a thread that was
/// descheduled in the middle of its own, the tag would come round again and a request could be lost.
class AbaGuard {
 public:
  static constexpr std::uint64_t batch = 8192;
  static constexpr std::uint64_t most_passing = 3 * batch;

  /// A batch enters only once all but the batch before it have left. Returns what `leave` needs.
  std::uint64_t enter() {
    const std::uint64_t mine = entered_.fetch_add(1, std::memory_order_relaxed) / batch;
    while (mine > 1 && (left_[mine % 2].load(std::memory_order_acquire) < mine / 2 * batch ||
                        left_[1 - mine % 2].load(std::memory_order_acquire) < (mine - 1) / 2 * batch)) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return mine;
  }
  void leave(std::uint64_t mine) { left_[mine % 2].fetch_add(1, std::memory_order_release); }

 private:
  std::atomic<std::uint64_t> entered_{0};             ///< Publishes nothing.
  std::array<std::atomic<std::uint64_t>, 2> left_{};  ///< Of the even and the odd batches. Publishes that they are out.
};

}  // namespace towline
