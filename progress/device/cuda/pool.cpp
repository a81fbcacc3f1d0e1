#include "progress/device/cuda/pool.hpp"

#include <utility>

#include <towline/error.hpp>

namespace towline::cuda {

bool Event::fired() {
  const State now = state.load(std::memory_order_acquire);
  if (now == State::failed) throw Error(Errc::cuda, error);
  return now == State::passed;
}

void Event::release() noexcept {
  if (references.fetch_sub(1, std::memory_order_acq_rel) == 1) pool.give_back(*this);
}

void Event::record(CUstream stream) {
  if (handle == nullptr) {
    CUevent made = nullptr;
    TOWLINE_CUDA(cuEventCreate, &made, CU_EVENT_DISABLE_TIMING);
    handle = made;
  }
  TOWLINE_CUDA(cuEventRecord, handle, stream);
}

Pool::~Pool() {
  for (const Event& event : events_) {
    if (event.handle != nullptr) TOWLINE_CUDA_RELEASE(cuEventDestroy, event.handle);
  }
  for (CUstream stream : streams_) TOWLINE_CUDA_RELEASE(cuStreamDestroy, stream);
}

EventPtr Pool::take_event() {
  const std::lock_guard lock(mutex_);
  if (free_events_.empty()) free_events_.push_back(&events_.emplace_back(*this));
  Event* event = free_events_.back();
  free_events_.pop_back();
  event->references.store(1, std::memory_order_relaxed);
  return EventPtr(event);
}

void Pool::give_back(Event& event) noexcept {
  const std::lock_guard lock(mutex_);
  if (event.relay != nullptr) free_relays_.push_back(std::exchange(event.relay, nullptr));
  event.copy = {};
  event.state.store(Event::State::pending, std::memory_order_relaxed);
  free_events_.push_back(&event);
}

CUstream Pool::make_stream() {
  CUstream stream = nullptr;
  TOWLINE_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);  // A blocking one would wait for the default stream.
  const std::lock_guard lock(mutex_);
  return streams_.emplace_back(stream);
}

void Pool::add_relay() {
  CUstream stream = make_stream();
  const std::lock_guard lock(mutex_);
  free_relays_.push_back(stream);
}

/// An idle stream. One whose operation failed may still be waiting, and would chain the new gate to the old.
CUstream Pool::take_relay() {
  std::unique_lock lock(mutex_);
  for (std::size_t tries = free_relays_.size(); tries > 0 && !free_relays_.empty(); --tries) {
    CUstream stream = free_relays_.front();
    free_relays_.pop_front();
    lock.unlock();
    const CUresult result = driver()->cuStreamQuery(stream);
    if (result == CUDA_SUCCESS) return stream;
    lock.lock();
    free_relays_.push_back(stream);
    complete(result, "cuStreamQuery");
  }
  lock.unlock();
  return make_stream();
}

}  // namespace towline::cuda
