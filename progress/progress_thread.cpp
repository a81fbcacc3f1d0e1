#include "progress/progress_thread.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "progress/base/float_modes.hpp"
#include "progress/pacer.hpp"

namespace towline {

ProgressThread::ProgressThread(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed,
                               const Log& log)
    : config_(config), inbox_(inbox), log_(log), thread_([=, this, &closed] { run(launch, closed); }) {}

void ProgressThread::run(const Launch& launch, ClosedChannels& closed) {
  inbox_.become_consumer();
  pthread_setname_np(pthread_self(), "towline");
  const DefaultFloatModes modes;
  pin();

  Lock lock(inbox_.engine_lock());
  auto driver = std::make_unique<Driver>(config_, launch, inbox_, closed, log_, desk_, abandoned_);
  Engine& engine = driver->engine;
  try {
    loop(*driver, lock, [&] { return engine.over() || abandoned_.load(std::memory_order_relaxed); });
    save_status(engine);
    if (abandoned_) {
      engine.record_unfinished("abandoned");
      // MPI may still use the engine's buffers, so this thread stays here, keeping them, until the process ends.
      abandoned_ = false;
      for (;;) pause();
    }
    driver->transport.close();
    const bool buffers_free = driver->remote->close();
    if (driver->context.fatal_error) throw Fatal(driver->context.fatal_error.text);
    linger(*driver, lock);
    if (buffers_free) return;
    // MPI still has packets to or from a lost rank, so their memory is never freed.
    engine.record_unfinished({});
    std::ignore = driver.release();
    return;
  } catch (const std::exception& error) {
    const char* preface = dynamic_cast<const Fatal*>(&error) != nullptr ? "" : "the progress thread failed: ";
    log_.last_words(fmt::format("{}{}\nAborting the {}.", preface, error.what(), launch.joined ? "process" : "job"));
  }
  engine.record_unfinished("aborted");
  driver->remote->abort();
}

void ProgressThread::linger(Driver& driver, Lock& lock) {
  Engine& engine = driver.engine;
  if (engine.status().messages_held > 0) engine.record_unfinished({});  // Otherwise its end writes the trace.
  {
    const std::lock_guard guard(mutex_);
    lingers_ = engine.status().messages_held > 0;
    saved_.notify_all();
  }
  loop(driver, lock, [&] {
    save_status(engine);
    if (engine.status().messages_held == 0) inbox_.seal();
    if (inbox_.finished()) engine.stop_following();
    return inbox_.finished() && engine.status().pending == 0;
  });
  engine.drop_untaken();
}

bool ProgressThread::wait_for_shutdown() {
  std::unique_lock lock(mutex_);
  saved_.wait(lock, [this] { return lingers_.has_value(); });
  if (*lingers_) return true;
  lock.unlock();
  stop();
  return false;
}

void ProgressThread::stop() {
  inbox_.seal();
  std::call_once(joined_, [this] { thread_.join(); });
}

void ProgressThread::loop(Driver& driver, Lock& lock, const std::function<bool()>& done) {
  Engine& engine = driver.engine;
  Config pace = config_;
  pace.spin &= !engine.over();
  Pacer pacer(pace, inbox_, driver.transport, *driver.remote, desk_, driver.keep_core);
  while (!done()) {
    const Time now = steady_now();
    bool worked = driver.turn(Driver::Thread::progress, now);
    if (driver.context.fatal_error) collapse(driver);
    if (inbox_.exhausted() && engine.leave(exit_)) {
      save_status(engine);
      worked = true;
    }
    driver.review_callers();

    // The next link of a chain goes before a waiter, which most likely waits for the chain's end.
    const bool hands_over = engine.woke_someone() && !inbox_.signals()->any();
    if (worked) {
      driver.last_work = steady_now();
      lock.unlock();
      if (hands_over) pacer.hand_over();
    } else if (done()) {
      // The turn that ends the engine may count as idle, and nothing would wake the thread from a sleep after it.
      break;
    } else {
      pacer.wait(engine.activity(), {.now = now, .last_work = driver.last_work, .last_caller = driver.last_caller},
                 lock);
    }
    lock.lock();
  }
  inbox_.engine_lock().open_to(nullptr);
}

/// After a failed MPI call, envelopes may be lost and no peer can be told. The futures whose buffers are free get the
/// error, the program gets a moment to see it, and then the job is aborted so that no peer hangs.
void ProgressThread::collapse(Driver& driver) {
  using namespace std::chrono_literals;
  const Failure failure{Errc::mpi, driver.context.fatal_error.text};
  log_.write(LogLevel::error, failure.text);
  for (const Time end = steady_now() + 1s; steady_now() < end; std::this_thread::sleep_for(1ms)) {
    driver.admit(Driver::Thread::progress);
    driver.engine.fail_everything(failure);
  }
  throw Fatal(failure.text);
}

void ProgressThread::pin() const {
  if (config_.progress_cpu < 0) return;
  cpu_set_t cpus;
  bool pinned = false;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
    for (int cpu = 0, index = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &cpus) && index++ != config_.progress_cpu) CPU_CLR(cpu, &cpus);
    }
    pinned = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
  }
  if (!pinned) log_.write(LogLevel::warning, "TOWLINE_PROGRESS_CPU: the progress thread could not be pinned");
}

void ProgressThread::abandon() {
  if (inbox_.is_consumer()) return;
  abandoned_ = true;
  for (int tries = 0; abandoned_ && tries < 2000; ++tries) {
    wake_progress_threads();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void ProgressThread::save_status(const Engine& engine) {
  const std::lock_guard lock(mutex_);
  last_status_ = {engine.status().context.counters, engine.status().list_lost()};
  saved_.notify_all();
}

LastStatus ProgressThread::last_status() const {
  std::unique_lock lock(mutex_);
  saved_.wait(lock, [this] { return last_status_.has_value(); });
  return *last_status_;
}

}  // namespace towline
