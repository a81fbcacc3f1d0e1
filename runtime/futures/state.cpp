#include <algorithm>
#include <cstddef>
#include <thread>
#include <typeinfo>

#include <towline/detail/state.hpp>

#include "progress/base/futex.hpp"
#include "progress/base/threads.hpp"
#include "progress/request/engine_lock.hpp"
#include "runtime/futures/pool.hpp"
#include "runtime/futures/unread_errors.hpp"

namespace towline::detail {
namespace {

/// A waiter yields for this long before it sleeps. On a shared core that hands over to the progress thread, and a
/// quick operation then costs nobody a wake-up.
constexpr Time yield_for = std::chrono::microseconds(100);

/// Stands in a state's list once its tasks have been started. Only its address is used.
Task* closed() {
  alignas(Task) static constinit std::byte mark{};
  return reinterpret_cast<Task*>(&mark);
}

/// Starting a task may complete another state. Its tasks then join this queue, so that a long chain needs no deep
/// stack.
constinit thread_local TaskQueue* starting = nullptr;

void start(Task* newest_first) {
  Task* oldest_first = nullptr;
  while (newest_first != nullptr) {
    Task* older = std::exchange(newest_first->next, oldest_first);
    oldest_first = std::exchange(newest_first, older);
  }
  TaskQueue own;
  TaskQueue& queue = starting != nullptr ? *starting : own;
  while (oldest_first != nullptr) queue.push(std::exchange(oldest_first, oldest_first->next));
  if (starting != nullptr) return;

  starting = &own;
  TaskQueue started;
  while (!own.empty()) {
    Task* task = own.pop();
    if (task->start()) started.push(task);
  }
  starting = nullptr;
  if (!started.empty()) pool::post(started);
}

}  // namespace

bool State::wait(std::chrono::nanoseconds limit) {
  if (is_inherited(*this)) refuse_forked_child();
  if (limit <= Time::zero()) return ready();
  if (runs_an_engine()) throw Error(Errc::invalid_argument, "code on the progress thread cannot wait for a future");

  const Time began = steady_now();
  const Time deadline = saturating_add(began, limit);
  const pool::Blocking blocking;
  status_.fetch_or(has_waiters, std::memory_order_relaxed);
  EngineLock* const engine = engine_lock();
  if (engine != nullptr) engine->try_to_run(*this, began, deadline);
  if (ready()) return true;

  Time now = steady_now();
  yielding_waiters.fetch_add(1, std::memory_order_relaxed);
  wake_progress_threads();  // The core is free now, so a sleep that was meant to spare it can end.
  for (const Time end = std::min(now + yield_for, deadline); !ready() && now < end;) {
    std::this_thread::yield();
    now = steady_now();
    if (engine != nullptr && !ready()) engine->try_to_run(*this, now, deadline);
  }
  yielding_waiters.fetch_sub(1, std::memory_order_relaxed);

  for (now = steady_now(); !ready() && now < deadline; now = steady_now()) {
    const std::uint32_t status = status_.fetch_or(has_sleepers) | has_sleepers;
    if ((status & is_ready) == 0) futex::wait(status_, status, deadline == never ? never : deadline - now);
  }
  return ready();
}

/// A program that is handling an exception has no use for the errors of the futures that it drops on the way.
void State::warn_if_unread() const noexcept {
  if (!error_read_.load(std::memory_order_relaxed) && std::uncaught_exceptions() == 0) warn_of_unread(error);
}

void State::unwind_reader() noexcept {
  mark_error_read();
  if (make_reader_a_watcher()) unwound();
  drop_watcher();
}

void State::attach(Task* task) noexcept {
  task->next = nullptr;
  // Unless `publish` came first, it sees this bit, and `notify` then closes the list.
  if ((status_.fetch_or(has_tasks, std::memory_order_acq_rel) & is_ready) != 0) return start(task);
  push(task, task);
}

/// Adds a chain to the list, or starts it if the list is closed. Either may end in the state's destruction.
void State::push(Task* newest, Task* oldest) noexcept {
  Task* head = tasks_.load(std::memory_order_acquire);
  do {
    oldest->next = head != closed() ? head : nullptr;
    if (head == closed()) return start(newest);
  } while (!tasks_.compare_exchange_weak(head, newest, std::memory_order_acq_rel, std::memory_order_acquire));
}

void State::prune() noexcept {
  // Threads that race here only make it prune a little sooner or later.
  if (const std::uint32_t skips = prunes_to_skip_.load(std::memory_order_relaxed); skips > 0) {
    prunes_to_skip_.store(skips - 1, std::memory_order_relaxed);
    return;
  }
  // Pruning takes the whole list out of the state, so that `notify` never has to wait.
  Task* newest = tasks_.load(std::memory_order_relaxed);
  if (newest == closed() || !tasks_.compare_exchange_strong(newest, nullptr, std::memory_order_acquire)) return;

  Task* oldest = nullptr;
  std::uint32_t kept = 0;
  for (Task** link = &newest; *link != nullptr;) {
    if ((*link)->obsolete()) {
      delete std::exchange(*link, (*link)->next);
    } else {
      oldest = *link;
      link = &oldest->next;
      ++kept;
    }
  }
  prunes_to_skip_.store(kept, std::memory_order_relaxed);
  if (oldest != nullptr) push(newest, oldest);
}

void State::notify() noexcept {
  const std::uint32_t status = status_.load(std::memory_order_acquire);
  if ((status & has_tasks) != 0) start(tasks_.exchange(closed(), std::memory_order_acq_rel));
  if ((status & has_sleepers) != 0) futex::wake_all(status_);
}

void State::throw_error() const {
  mark_error_read();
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
