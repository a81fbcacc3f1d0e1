#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include <towline/detail/state.hpp>

#include "progress/base/forks.hpp"
#include "progress/base/time.hpp"

namespace towline {

/// Decides which thread runs an engine. Handing a small operation to the progress thread and back costs ten times its
/// work, so a caller that waits for a future takes the engine if it is free, and the progress thread stands back.
///
/// A waiter may have a future and no handle to the runtime, which can end at any moment. So a lock is never freed, but
/// passed on to a later runtime. The worst that can then happen is that a waiter gives another engine a turn.
class alignas(64) EngineLock {
 public:
  /// What a caller does with the engine.
  class Runner {
   public:
    /// Turns it until `awaited` is ready, the `deadline` has passed, or there is nothing to do.
    virtual void run_for(const detail::State& awaited, Time now, Time deadline) noexcept = 0;

   protected:
    ~Runner() = default;
  };

  struct Recycle {
    void operator()(EngineLock* lock) const noexcept;
  };
  using Pointer = std::unique_ptr<EngineLock, Recycle>;
  static Pointer make();

  /// For a waiter. It does nothing if the engine is taken, or closed to callers.
  void try_to_run(const detail::State& awaited, Time now, Time deadline) noexcept;

  // For the progress thread.

  /// Waits while callers run the engine or ask for it, and for a moment more, in case they come straight back.
  void lock();
  void unlock() { mutex_.unlock(); }

  // For the thread that has the lock.

  /// With null it is closed to callers.
  void open_to(Runner* runner) {
    if (runner_.load(std::memory_order_relaxed) != runner) runner_.store(runner, std::memory_order_relaxed);
  }
  /// Says that a caller has the engine at this moment.
  void note_caller(Time now) { caller_seen_.store(now, std::memory_order_relaxed); }

  const Origin origin{};

 private:
  std::mutex mutex_;
  std::atomic<Runner*> runner_{nullptr};  ///< Without the lock it is only a hint. It publishes nothing.
  std::atomic<Time> caller_seen_{};       ///< Publishes nothing.
  EngineLock* next_spare_ = nullptr;
};

/// Whether the future may be that of a parent's runtime, which no thread of this process will ever complete.
inline bool is_inherited(const detail::State& state) {
  if (forks_so_far == 0) return false;
  return in_forked_child() || (state.engine_lock() != nullptr && state.engine_lock()->origin.inherited());
}

}  // namespace towline
