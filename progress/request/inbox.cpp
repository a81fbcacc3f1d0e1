#include "progress/request/inbox.hpp"

#include <thread>
#include <utility>

#include "progress/request/report.hpp"

namespace towline {

std::pmr::memory_resource* Inbox::node_pool() {
  // Never destroyed, since exit needs it. The default resource is the program's, and may end sooner.
  static auto* const pool = new std::pmr::synchronized_pool_resource(std::pmr::new_delete_resource());
  return pool;
}

Inbox::Inbox(std::size_t capacity) : queue_(capacity) { watch_for_forks(); }

/// Keeps every inbox alive under a thread that has seen one of its requests pending.
static constinit std::mutex pointing;

Inbox::~Inbox() { const std::scoped_lock wait_for_visitors(cancelling_, pointing); }

void Inbox::ask_to_look_at(Request& request) {
  const std::lock_guard lock(pointing);
  if (request.state() != RequestState::done && !request.ready()) request.inbox->signals_->post(detail::Watch(request));
}

bool Inbox::push(Request& request) {
  request.lock = engine_lock_.get();
  if (!main_.enter()) {
    if (row_of(request.kind()).family == Family::control || !late_.enter()) return false;
    request.arrival = Request::Arrival::late;
    if (!is_receive(request.kind()) && !request.refusal)
      request.refusal = std::make_unique<Failure>(came_after_shutdown(request));
  }
  if (is_collective(request.kind())) request.channel->pending_collectives.fetch_add(1, std::memory_order_relaxed);
  enqueue(request);
  return true;
}

void Inbox::push_cancelled(Request& request) {
  if (is_consumer()) return enqueue(request);
  const std::lock_guard lock(cancelling_);
  enqueue(request);
}

void Inbox::enqueue(Request& request) {
  // Behind a full queue, the engine's thread would wait for itself.
  if (is_consumer()) {
    take_all();
    return taken_.push_back(&request);
  }
  const std::uint64_t batch = aba_guard_.enter();
  for (int tries = 0; !queue_.bounded_push(&request); ++tries) {
    if (tries < 1000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  aba_guard_.leave(batch);
  wake_progress_threads();
}

void Inbox::Door::shut() {
  const std::uint64_t count = pushed.fetch_or(closed_bit);
  if ((count & closed_bit) == 0) final_count.store(count);
  wake_progress_threads();
}

void Inbox::close() { main_.shut(); }

void Inbox::seal() { late_.shut(); }

std::uint64_t Inbox::pending() const {
  const std::uint64_t finished = finished_.load(std::memory_order_relaxed);
  const std::uint64_t pushed = main_.pushed.load(std::memory_order_relaxed);
  return (pushed & closed_bit) != 0 || pushed < finished ? 0 : pushed - finished;
}

void Inbox::take_all() {
  taken_.erase(taken_.begin(), taken_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_, 0)));
  // Unlike the next call, `empty` is sequentially consistent, which the doorbell needs.
  if (!queue_.empty()) queue_.consume_all_atomic_reversed([this](Request* request) { taken_.push_back(request); });
}

const Request* Inbox::peek() {
  if (next_ == taken_.size()) take_all();
  return taken_.empty() ? nullptr : taken_[next_];
}

Request* Inbox::pop() {
  if (peek() == nullptr) return nullptr;
  Request* request = taken_[next_++];
  Door& door = request->arrival == Request::Arrival::late ? late_ : main_;
  if (request->state() != RequestState::cancelled) ++door.popped;
  return request;
}

bool Inbox::has_news() {
  const auto just_shut = [](Door& door) {
    return door.final_count.load() != closed_bit && !std::exchange(door.seen_shut, true);
  };
  take_all();
  return !taken_.empty() || signals_->any() || just_shut(main_) || just_shut(late_);
}

}  // namespace towline
