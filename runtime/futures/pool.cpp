#include "runtime/futures/pool.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

#include "progress/base/exit_hook.hpp"
#include "progress/base/threads.hpp"

namespace towline::pool {
namespace {

using namespace std::chrono_literals;
using detail::Lane;
using detail::Task;
using Lock = std::unique_lock<std::mutex>;

constexpr auto idle_timeout = 2s;

/// The mutex guards the lanes too.
struct SharedByLanes {
  std::mutex mutex;
  std::condition_variable drained;
  int reservations = 0;
  bool warned = false;
};

class Workers;
constinit thread_local Workers* own_lane = nullptr;
constinit thread_local std::atomic<bool> blocked = false;

/// One lane. One thread runs tasks as long as it gets through them. A task can block on anything, and we see only waits
/// for futures, so a spare thread stands by: when the queue stops moving, it takes a task and a new spare is started.
class Workers {
 public:
  Workers(Lane lane, SharedByLanes& shared) : lane_(lane), shared_(shared) {}

  void push(Task* task) { queue_.push(task); }

  /// Sees that the tasks run. If no thread can be started, the caller runs them: no runtime exists then, to be delayed.
  void serve(Lock& lock) {
    ensure_spare();
    if (threads_ > 0 || queue_.empty() || runs_an_engine()) return;
    Workers* const before = std::exchange(own_lane, this);
    ++threads_;
    run_all(lock);
    --threads_;
    own_lane = before;
  }

  void change_blocked(int change) {
    blocked_ += change;
    ensure_spare();
  }

  void require_thread() {
    if (threads_ == 0) add_thread();
  }
  void wake_all() { wake_.notify_all(); }
  /// Whether no task is queued or running, other than the caller's own.
  [[nodiscard]] bool idle() const { return queue_.empty() && running_ == (own_lane == this ? 1 : 0); }

 private:
  void add_thread() {
    std::thread([this] { work(); }).detach();
    ++threads_;
  }

  /// Makes sure that a thread without a task is looking at the queue, if one can be had.
  void ensure_spare() {
    if (queue_.empty() || (spare_watches_ && running_ > blocked_)) return;
    if (threads_ > running_) return wake_.notify_one();
    try {
      add_thread();
    } catch (const std::exception& error) {
      if (!std::exchange(shared_.warned, true))
        std::fprintf(stderr, "[towline] warning: no more threads for continuations: %s\n", error.what());
    }
  }

  void work() {
    own_lane = this;
    exit_hook::arm();
    become_background_thread(lane_ == Lane::prompt ? "towline-prompt" : "towline-pool");
    Lock lock(shared_.mutex);
    while (wait_for_task(lock)) run_all(lock);
    --threads_;
  }

  /// How long tasks may wait with none starting, before the running ones are taken to be blocked. For continuations it
  /// grows with their number, so that those which merely compute for long do not add threads without end.
  [[nodiscard]] std::chrono::milliseconds stall_limit() const {
    return lane_ == Lane::prompt ? 1ms : 2ms * (1 + (running_ - blocked_) / 32);
  }

  /// Returns false if this thread is no longer needed.
  bool wait_for_task(Lock& lock) {
    const auto reserved = [this] { return threads_ == 1 && shared_.reservations > 0; };
    for (;;) {
      if (!queue_.empty() && running_ == blocked_) return true;
      if (reserved()) {
        wake_.wait(lock);
      } else if (queue_.empty() || spare_watches_) {
        if (wake_.wait_for(lock, idle_timeout) == std::cv_status::timeout && queue_.empty() && !reserved())
          return false;
      } else {
        const std::uint64_t started = started_;
        spare_watches_ = true;
        const bool timed_out = wake_.wait_for(lock, stall_limit()) == std::cv_status::timeout;
        spare_watches_ = false;
        if (timed_out && !queue_.empty() && started == started_) return true;
      }
    }
  }

  void run_all(Lock& lock) {
    while (!queue_.empty()) {
      Task* task = queue_.pop();
      ++started_;
      ++running_;
      ensure_spare();
      lock.unlock();
      task->run();
      delete task;
      lock.lock();
      --running_;
    }
    shared_.drained.notify_all();
  }

  const Lane lane_;
  SharedByLanes& shared_;
  std::condition_variable wake_;
  TaskQueue queue_;
  int threads_ = 0;
  int running_ = 0;
  int blocked_ = 0;  ///< Of the running ones, those that wait for a future.
  bool spare_watches_ = false;
  std::uint64_t started_ = 0;
};

struct Pool : SharedByLanes {
  std::array<Workers, 2> lanes{{{Lane::continuations, *this}, {Lane::prompt, *this}}};
};

/// Never destroyed: its threads are detached, and may run until the process ends.
Pool& instance() { return of_this_process<Pool>(); }

void change_blocked(int change) {
  blocked.store(change > 0, std::memory_order_relaxed);
  if (own_lane == nullptr) return;
  const Lock lock(instance().mutex);
  own_lane->change_blocked(change);
}

}  // namespace

Reservation::Reservation() {
  const Lock lock(instance().mutex);
  try {
    for (Workers& lane : instance().lanes) lane.require_thread();
  } catch (const std::system_error& error) {
    throw Error(Errc::limit, std::string("cannot start a thread for continuations: ") + error.what());
  }
  ++instance().reservations;
}

Reservation::~Reservation() {
  const Lock lock(instance().mutex);
  --instance().reservations;
  for (Workers& lane : instance().lanes) lane.wake_all();
}

void post(TaskQueue& tasks) noexcept {
  if (in_forked_child()) return;
  Pool& pool = instance();
  Lock lock(pool.mutex);
  std::array<bool, 2> has_new_tasks{};
  while (!tasks.empty()) {
    Task* task = tasks.pop();
    const std::size_t lane = task->lane == Lane::prompt ? 1 : 0;
    pool.lanes[lane].push(task);
    has_new_tasks[lane] = true;
  }
  for (std::size_t lane = 0; lane < has_new_tasks.size(); ++lane) {
    if (has_new_tasks[lane]) pool.lanes[lane].serve(lock);
  }
}

bool on_pool_thread() noexcept { return own_lane != nullptr; }

Blocking::Blocking() noexcept { change_blocked(1); }

Blocking::~Blocking() { change_blocked(-1); }

const std::atomic<bool>& Blocking::of_this_thread() noexcept { return blocked; }

bool drain(std::chrono::nanoseconds limit) {
  Pool& pool = instance();
  Lock lock(pool.mutex);
  return pool.drained.wait_for(lock, std::min<std::chrono::nanoseconds>(limit, 24h * 365),
                               [&] { return std::ranges::all_of(pool.lanes, &Workers::idle); });
}

}  // namespace towline::pool
