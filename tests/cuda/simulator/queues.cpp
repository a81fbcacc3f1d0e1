// The hardware: in-order queues, each with a thread that runs its work.

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "driver.hpp"

namespace simulator {
namespace {

/// Whether `work` may run: a poisoned context drops its work, and this may be the copy that poisons it.
bool survives(const Work& work) {
  Driver& state = driver();
  if (work.is_copy && state.copies_until_fault > 0 && --state.copies_until_fault == 0) {
    ++state.counts.injected_faults;
    // By the time that anyone hears of the fault, the context has stopped.
    state.work_done.wait(state.mutex, [&] { return work.context->running_copies == 0; });
    work.context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return work.context->fault == CUDA_SUCCESS;
}

[[noreturn]] void serve(Queue& queue, unsigned seed) {
  Driver& state = driver();
  std::minstd_rand random(seed);
  std::unique_lock lock(state.mutex);
  for (;;) {
    queue.filled.wait(lock, [&] { return !queue.work.empty(); });
    const Work& work = queue.work.front();
    for (const Mark& mark : work.after) wait_for(mark);
    // Half of the work is not delayed, so that fast and slow pieces overtake each other across queues.
    if (state.max_delay_us > 0 && random() % 2 == 0) {
      const std::chrono::microseconds delay(random() % state.max_delay_us);
      lock.unlock();
      std::this_thread::sleep_for(delay);
      lock.lock();
    }
    Device& device = device_at(work.context->device);
    state.work_done.wait(lock, [&] { return !work.is_kernel || !device.full; });
    device.full |= work.fills_gpu;
    if (survives(work) && work.run) {
      work.context->running_copies += work.is_copy ? 1 : 0;
      lock.unlock();
      work.run();
      lock.lock();
      work.context->running_copies -= work.is_copy ? 1 : 0;
    }
    device.full &= !work.fills_gpu;
    *work.done = true;
    queue.work.pop_front();
    state.work_done.notify_all();
  }
}

/// The legacy stream waits for every blocking stream of its context, and they wait for it.
void add_implicit_order(const Stream& stream, Work& work) {
  const Stream* legacy = stream.context->legacy;
  if (&stream == legacy) {
    for (const auto& [handle, other] : driver().streams) {
      if (other.context == stream.context && other.blocking && !reached(other.last)) work.after.push_back(other.last);
    }
  } else if (stream.blocking && legacy != nullptr) {
    work.after.push_back(legacy->last);
  }
}

}  // namespace

Queue& pick_queue(int device) {
  std::deque<Queue>& queues = device_at(device).queues;
  const auto load = [](const Queue& queue) { return std::pair(queue.streams, queue.work.size()); };
  const auto best =
      std::min_element(queues.begin(), queues.end(), [&](const Queue& a, const Queue& b) { return load(a) < load(b); });
  const bool unused = best != queues.end() && best->streams == 0 && best->work.empty();
  if (unused || queues.size() == driver().max_queues) return *best;
  Queue& queue = queues.emplace_back();
  std::thread(serve, std::ref(queue), driver().seed * 7919 + static_cast<unsigned>(queues.size())).detach();
  return queue;
}

void enqueue(Stream& stream, Work work) {
  require_no_implicit_capture(stream);
  if (stream.capture) {
    require(!stream.capture->broken, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (work.run) ++stream.capture->nodes;
    return;
  }
  add_implicit_order(stream, work);
  work.context = stream.context;
  stream.last = work.done = std::make_shared<bool>(false);
  stream.queue->work.push_back(std::move(work));
  stream.queue->filled.notify_one();
}

void launch(Stream& stream, Work work) {
  enqueue(stream, std::move(work));
  if (driver().launch_blocking) wait_for(stream.last);
}

void wait_for(const Mark& mark) {
  // A copy, since what `mark` refers to may change while the lock is free.
  driver().work_done.wait(driver().mutex, [awaited = mark] { return reached(awaited); });
}

int work_queued_on(const Allocation& allocation) {
  int count = 0;
  for (const Device& device : driver().devices) {
    for (const Queue& queue : device.queues) {
      for (const Work& work : queue.work) {
        if (work.context->fault != CUDA_SUCCESS) continue;
        for (const auto& touched : work.touches) count += touched.get() == &allocation ? 1 : 0;
      }
    }
  }
  return count;
}

void synchronize_device(int device) {
  ++driver().counts.device_syncs;
  std::vector<Mark> marks;
  for (const Queue& queue : device_at(device).queues) {
    if (!queue.work.empty()) marks.push_back(queue.work.back().done);
  }
  for (const Mark& mark : marks) wait_for(mark);
}

}  // namespace simulator
