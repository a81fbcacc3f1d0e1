#include "progress/request/inbox.hpp"

#include <thread>
#include <utility>

#include "progress/request/report.hpp"

namespace towline {

namespace {

/// The standard's synchronized pool keeps memory for each thread, so it would grow with each that makes a runtime.
class NodePool final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    const std::lock_guard lock(mutex_);
    return pool_.allocate(bytes, alignment);
  }
  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override {
    const std::lock_guard lock(mutex_);
    pool_.deallocate(pointer, bytes, alignment);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::mutex mutex_;
  // The default resource is the program's, and may end sooner.
  std::pmr::unsynchronized_pool_resource pool_{std::pmr::new_delete_resource()};
};

/// Its mutex keeps every inbox alive under a thread that has seen one of its requests pending.
struct Visits {
  std::mutex mutex;
};

}  // namespace

std::pmr::memory_resource* Inbox::node_pool() { return &of_this_process<NodePool>(); }

Inbox::Inbox(std::size_t capacity) : queue_(capacity) { watch_for_forks(); }

Inbox::~Inbox() { const std::scoped_lock wait_for_visitors(cancelling_, of_this_process<Visits>().mutex); }

void Inbox::ask_to_look_at(Request& request) {
  const std::lock_guard lock(of_this_process<Visits>().mutex);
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
