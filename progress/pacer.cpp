#include "progress/pacer.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

namespace towline {
namespace {

using namespace std::chrono_literals;

constexpr Time keep_core = Yielder::keep_core;
constexpr Time stay_awake = Yielder::stay_awake;
/// After that it sleeps for this fraction of the time it has been idle, which bounds the delay that sleeping adds.
constexpr int sleep_divisor = 8;
constexpr int collective_divisor = 1024;
/// A transfer begins with several words each way, so beside compute the sleeps start at this length, and grow.
constexpr Time shortest_nap = 50us;
/// With nothing pending, the only reason to wake is to answer peers.
constexpr Time idle_tick = 20ms;
/// Even a thread that will be woken looks this often, unless it is idle in a joined world. Its clock counts only short
/// gaps between turns, and a peer may be stopped halfway through waking a futex.
constexpr Time longest_sleep = 200ms;

bool is_awaited() { return yielding_waiters.load(std::memory_order_relaxed) > 0; }

}  // namespace

Pacer::Pacer(const Config& config, Inbox& inbox, shm::ShmTransport& transport, Sleeper& sleeper, const StatusDesk& desk,
             Time keep_core_for_waiter)
    : config_(config),
      inbox_(inbox),
      transport_(transport),
      sleeper_(sleeper),
      desk_(desk),
      keep_core_for_waiter_(keep_core_for_waiter) {
  cpu_set_t cpus;
  shares_only_core_ = config.progress_cpu < 0 && sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
}

void Pacer::hand_over() const {
  if (!config_.spin && (!computing_ || is_awaited())) std::this_thread::yield();
}

void Pacer::wait(const Activity& engine, const Moments& moments, std::unique_lock<EngineLock>& lock) {
  const Time now = moments.now;
  const Time idle = now - moments.last_work;
  const bool awaited = is_awaited();
  // What looked like compute was a caller that waited.
  if (awaited || now - moments.last_caller < keep_core) {
    yielder_.forget();
    computing_ = false;
  }
  // Chunks are on their way for milliseconds, and each wake-up takes tens of microseconds from the compute.
  const bool beside_compute = engine.moving && (computing_ || yielder_.contended(now));

  if (idle >= stay_awake) transport_.drive_mpi();
  // Yielding to a thread that only waits for the reply would cost two context switches.
  const bool for_waiter = awaited && idle < keep_core_for_waiter_;
  const bool from_compute = idle < keep_core && (beside_compute || (computing_ && engine.busy));
  if (config_.spin || for_waiter || from_compute) return lock.unlock();
  if (idle < stay_awake && !computing_ && !beside_compute) {
    lock.unlock();
    return yielder_.yield(now);
  }
  const std::optional<Time> quiet = sleeper_.quiet_for();
  const Time nap = std::min(time_to_poll(engine, idle, beside_compute), quiet.value_or(never));
  // A socket would wake the thread for each segment, where a nap lets it take several chunks at once.
  if (beside_compute && !transport_.all_local()) return sleep(deaf_sleeper_, nap, lock);
  if (!engine.until_alarm || transport_.polls_mpi()) return sleep(sleeper_, nap, lock);
  const bool has_no_timer = !engine.busy && *engine.until_alarm == never && quiet == never;
  sleep(sleeper_, has_no_timer ? never : std::min({*engine.until_alarm, quiet.value_or(never), longest_sleep}), lock);
}

Time Pacer::time_to_poll(const Activity& engine, Time idle, bool beside_compute) const {
  if (beside_compute) return std::min(shortest_nap + engine.since_opened / 2, config_.max_sleep / 2);
  const Time backed_off = std::max(idle, stay_awake) / sleep_divisor;
  // Within a chunk MPI shows no progress, yet it feeds the wire only when it is polled.
  if (engine.moving) return std::min(backed_off, config_.max_sleep / 8);
  // Once its last rank comes, a collective's ranks wake one after another, so their sleeps add up.
  if (engine.collective && !computing_)
    return std::min(backed_off, std::clamp(idle / collective_divisor, config_.max_sleep / 8, config_.max_sleep));
  if (engine.busy || engine.ending) return std::min(backed_off, config_.max_sleep);
  return std::min(computing_ ? std::max(idle, shortest_nap) : backed_off, std::max(idle_tick, config_.max_sleep));
}

/// A yield tells of compute only once the core is lost, so it is also told by the CPU time that passes during a sleep.
void Pacer::sleep(Sleeper& sleeper, Time span, std::unique_lock<EngineLock>& lock) {
  sleeper.mark_doorbell();
  const bool has_news = inbox_.has_news() || transport_.has_news() || desk_.has_question();
  lock.unlock();
  if (has_news) return;
  if (const std::uint64_t news = gate_news.load(); std::exchange(gate_news_, news) != news) return;
  if (!shares_only_core_) return sleeper.sleep(span);
  const Time start = steady_now();
  const Time used = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
  sleeper.sleep(span);
  const Time slept = steady_now() - start;
  // A thread that wakes us at once is submitting, and a yield lets it queue more for the price of one switch.
  computing_ = slept > keep_core && cpu_time(CLOCK_PROCESS_CPUTIME_ID) - used > slept * 3 / 4;
  yielder_.forget();
}

}  // namespace towline
