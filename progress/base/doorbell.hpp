#pragma once

#include <sys/eventfd.h>

#include "progress/base/futex.hpp"

namespace towline {

/// Where progress threads sleep. It may lie in shared memory, and then other processes can ring it.
///
/// A producer publishes its work and then rings; a consumer marks the doorbell and then looks for work. With all four
/// steps sequentially consistent, at least one of the two sees the other.
class alignas(64) Doorbell {
 public:
  /// Returns what `wait` needs.
  std::uint32_t mark() { return word_.fetch_or(1) | 1; }
  /// Sleeps for up to `limit`, unless it has been rung since it was marked.
  void wait(std::uint32_t marked, Time limit) { futex::wait(word_, marked, limit, futex::Among::processes); }
  /// It makes a system call only if the doorbell has been marked since the last ring.
  void ring() {
    std::uint32_t seen = word_.load();
    if (seen % 2 == 1 && word_.compare_exchange_strong(seen, seen + 1)) futex::wake_all(word_, futex::Among::processes);
  }

  // A thread that also waits for sockets sleeps in `epoll`, where only an eventfd can reach it.

  void mark_for_event() {
    std::uint32_t seen = event_word_.load();
    while (!event_word_.compare_exchange_weak(seen, (seen + 2) | 1)) continue;
  }
  /// It clears the mark only after the write, so a process that stops in between swallows no other's ring.
  void ring_event(int event) {
    std::uint32_t seen = event_word_.load();
    if (seen % 2 == 1 && eventfd_write(event, 1) == 0) event_word_.compare_exchange_strong(seen, seen + 1);
  }

 private:
  // Each is odd while marked, and publishes nothing.
  std::atomic<std::uint32_t> word_{0};
  std::atomic<std::uint32_t> event_word_{0};
};

}  // namespace towline
