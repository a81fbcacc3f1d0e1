#include "progress/request/engine_lock.hpp"

#include "progress/base/threads.hpp"

namespace towline {
namespace {

/// About the time that a program in a loop of small operations spends between two waits. Work that nobody waits for
/// starts at most this much later, and only right after a wait.
constexpr Time callers_precedence = std::chrono::microseconds(2);
/// Beyond this the progress thread sleeps until the lock is free, which costs the caller that frees it a system call.
constexpr Time longest_spin = std::chrono::milliseconds(1);

struct SpareLocks {
  std::mutex mutex;
  EngineLock* first = nullptr;
};

}  // namespace

EngineLock::Pointer EngineLock::make() {
  auto& spare = of_this_process<SpareLocks>();
  const std::lock_guard guard(spare.mutex);
  return Pointer(spare.first != nullptr ? std::exchange(spare.first, spare.first->next_spare_) : new EngineLock);
}

void EngineLock::Recycle::operator()(EngineLock* lock) const noexcept {
  auto& spare = of_this_process<SpareLocks>();
  const std::lock_guard guard(spare.mutex);
  lock->next_spare_ = std::exchange(spare.first, lock);
}

void EngineLock::try_to_run(const detail::State& awaited, Time now, Time deadline) noexcept {
  if (runner_.load(std::memory_order_relaxed) == nullptr) return;
  note_caller(now);
  if (!mutex_.try_lock()) return;
  if (Runner* runner = runner_.load(std::memory_order_relaxed)) runner->run_for(awaited, now, deadline);
  mutex_.unlock();
  // A progress thread that sleeps marked the doorbell under the lock. It planned its sleep for what was pending then.
  wake_progress_threads();
}

void EngineLock::lock() {
  if (runner_.load(std::memory_order_relaxed) == nullptr) return mutex_.lock();
  for (const Time began = steady_now();;) {
    const Time now = steady_now();
    const Time free_at = caller_seen_.load(std::memory_order_relaxed) + callers_precedence;
    if (now >= free_at && mutex_.try_lock()) return;
    if (now - began > longest_spin) return mutex_.lock();
    std::this_thread::yield();
    // Each look costs the caller a cache miss.
    while (steady_now() < now + callers_precedence) continue;
  }
}

}  // namespace towline
