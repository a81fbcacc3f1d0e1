#include "progress/device/cuda/gpu_thread.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <system_error>

#include <towline/error.hpp>

#include "progress/base/threads.hpp"
#include "progress/base/yielder.hpp"
#include "progress/device/cuda/poll_interval.hpp"

namespace towline::cuda {
namespace {

/// A query costs about a microsecond, so a pass stops after this many gates that have not fired.
constexpr int most_misses = 16;

void end(Event& event, Event::State state) {
  event.state.store(state, std::memory_order_release);
  gate_news.fetch_add(1);
  wake_progress_threads();
}

void fail(Event& event, const Error& error) {
  // When we lose track of a copy, this is the only way to know that it has let go. If it fails too, the context is
  // poisoned and runs nothing more.
  if (event.copy.stream != nullptr) TOWLINE_CUDA_RELEASE(cuStreamSynchronize, event.copy.stream);
  event.error = error.what();
  end(event, Event::State::failed);
}

}  // namespace

GpuThread::GpuThread(CUcontext context, const Config& config) : context_(context), config_(config) {
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    throw Error(Errc::cuda, std::string("cannot start a thread for the GPU: ") + error.what());
  }
}

GpuThread::~GpuThread() {
  if (state_.exchange(State::stopping) == State::abandoned) {
    thread_.detach();
    return;
  }
  doorbell_.ring();
  thread_.join();
}

void GpuThread::abandon() {
  state_ = State::abandoning;
  doorbell_.ring();
  poll_for(std::chrono::seconds(1), [this] { return state_ == State::abandoned; });
}

GatePtr GpuThread::watch(EventPtr event) {
  event->references.fetch_add(1, std::memory_order_relaxed);
  GatePtr gate(event.get());
  {
    const std::lock_guard lock(mutex_);
    new_.push_back(std::move(event));
  }
  doorbell_.ring();
  return gate;
}

void GpuThread::run() {
  become_background_thread("towline-gpu");
  prctl(PR_SET_TIMERSLACK, 1000);  // Should this fail, its sleeps are merely 50 us longer.
  Yielder yielder;
  for (Time last_work = steady_now(); running();) {
    bool worked = take_new();
    bool copying = false;
    for (auto& [stream, events] : copies_) {
      worked |= poll_oldest(events);
      copying |= !events.empty();
    }
    worked |= poll_oldest(gates_);
    worked |= poll_other_gates();

    const Time now = steady_now();
    if (worked) last_work = now;
    const Time idle = now - last_work;
    if (idle < Yielder::stay_awake && !yielder.contended(now)) {
      yielder.yield(now);
    } else if (!copying || idle >= Yielder::keep_core) {
      sleep(copying || !gates_.empty() ? poll_interval(idle, config_.max_sleep) : never);
    }
  }
  // An abandoned thread never returns, since even a thread's end runs the driver's code.
  if (State expected = State::abandoning; !state_.compare_exchange_strong(expected, State::abandoned)) return;
  for (;;) pause();
}

void GpuThread::sleep(Time span) {
  const std::uint32_t marked = doorbell_.mark();
  if (const std::lock_guard lock(mutex_); !new_.empty() || !running()) return;
  doorbell_.wait(marked, span);
}

bool GpuThread::take_new() {
  {
    const std::lock_guard lock(mutex_);
    taken_.swap(new_);
  }
  if (taken_.empty()) return false;
  for (EventPtr& event : taken_) {
    if (!running()) return true;
    if (event->copy.stream != nullptr) {
      start(std::move(event));
    } else if (!has_ended(*event)) {
      gates_.push_back(std::move(event));
    }
  }
  taken_.clear();
  return true;
}

void GpuThread::start(EventPtr event) {
  const Copy& copy = event->copy;
  try {
    adopt_context(context_);
    if (copy.to_context != nullptr) {
      // Without peer access, only this call copies pool and virtual-memory allocations between GPUs.
      TOWLINE_CUDA(cuMemcpyPeerAsync, copy.to, copy.to_context, copy.from, copy.from_context, copy.bytes, copy.stream);
    } else {
      TOWLINE_CUDA(cuMemcpyAsync, copy.to, copy.from, copy.bytes, copy.stream);
    }
    event->record(copy.stream);
  } catch (const Error& error) {
    return fail(*event, error);
  }
  copies_[copy.stream].push_back(std::move(event));
}

bool GpuThread::poll_oldest(Events& events) {
  const std::size_t before = events.size();
  while (!events.empty() && has_ended(*events.front())) events.pop_front();
  return events.size() < before;
}

/// The oldest gate tends to fire first, but not across streams. So each pass goes on through the others.
bool GpuThread::poll_other_gates() {
  const std::size_t before = gates_.size();
  if (next_gate_ == 0 || next_gate_ >= before) next_gate_ = 1;
  for (int misses = 0; misses < most_misses && next_gate_ < gates_.size();) {
    if (has_ended(*gates_[next_gate_])) {
      gates_.erase(gates_.begin() + static_cast<std::ptrdiff_t>(next_gate_));
    } else {
      ++misses;
      ++next_gate_;
    }
  }
  return gates_.size() < before;
}

bool GpuThread::has_ended(Event& event) {
  if (event.references.load(std::memory_order_relaxed) == 1) return true;  // Its request has ended without it.
  try {
    adopt_context(context_);
    if (!complete(driver()->cuEventQuery(event.handle), "cuEventQuery")) return false;
    end(event, Event::State::passed);
  } catch (const Error& error) {
    fail(event, error);
  }
  return true;
}

}  // namespace towline::cuda
