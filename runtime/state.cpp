#include <algorithm>
#include <thread>
#include <typeinfo>

#include <towline/detail/state.hpp>

#include "progress/futex.hpp"
#include "progress/inbox.hpp"
#include "runtime/pool.hpp"

namespace towline::detail {
namespace {

/// A waiter yields for this long before it sleeps. On a shared core that hands over to the progress thread, and a
/// quick operation then costs nobody a wake-up.
constexpr Time yield_for = std::chrono::microseconds(100);

}  // namespace

bool State::wait(std::chrono::nanoseconds limit) {
  refuse_forked_child();
  if (limit <= Time::zero()) return ready();
  if (is_progress_thread()) throw Error(Errc::invalid_argument, "code on the progress thread cannot wait for a future");

  const pool::Blocking blocking;
  const Time start = steady_now();
  Time waited{};
  status_.fetch_or(has_waiters, std::memory_order_relaxed);
  yielding_waiters.fetch_add(1, std::memory_order_relaxed);
  wake_progress_threads();  // The core is free now, so a sleep that was meant to spare it can end.
  for (; !ready() && waited < std::min(limit, yield_for); waited = steady_now() - start) std::this_thread::yield();
  yielding_waiters.fetch_sub(1, std::memory_order_relaxed);

  for (; !ready() && waited < limit; waited = steady_now() - start) {
    const std::uint32_t status = status_.fetch_or(has_sleepers) | has_sleepers;
    if ((status & is_ready) == 0) futex::wait(status_, status, limit == never ? never : limit - waited);
  }
  return ready();
}

void State::attach(Task* task) noexcept {
  task->next = tasks_.load(std::memory_order_relaxed);
  while (!tasks_.compare_exchange_weak(task->next, task, std::memory_order_release, std::memory_order_relaxed)) {
  }
  // Whichever of this and `publish` comes second sees the other's bit, and starts the tasks.
  if ((status_.fetch_or(has_tasks, std::memory_order_acq_rel) & is_ready) != 0) start_tasks();
}

void State::notify() noexcept {
  const std::uint32_t status = status_.load(std::memory_order_acquire);
  if ((status & has_tasks) != 0) start_tasks();
  if ((status & has_sleepers) != 0) futex::wake_all(status_);
}

void State::start_tasks() noexcept {
  Task* oldest_first = nullptr;
  for (Task* task = tasks_.exchange(nullptr, std::memory_order_acq_rel); task != nullptr;) {
    Task* older = std::exchange(task->next, oldest_first);
    oldest_first = std::exchange(task, older);
  }
  if (oldest_first != nullptr) pool::post(oldest_first);
}

void State::throw_error() const {
  try {
    std::rethrow_exception(error);
  } catch (const Error& shared) {
    // A copy of its own for each thread. The standard library counts references to a shared one where ThreadSanitizer
    // cannot see, which would give users false reports.
    if (typeid(shared) == typeid(Error)) throw Error(shared.code(), shared.what());
    throw;
  }
}

}  // namespace towline::detail
