#include "progress/request/combination.hpp"

#include <algorithm>
#include <set>

#include "progress/request/chain.hpp"
#include "progress/request/engine_lock.hpp"

namespace towline {

/// Moves from operation to operation, starting at the list's end, where the last to finish usually is.
static void set_when_ready(const std::shared_ptr<std::vector<detail::Watch>>& operations,
                           const std::shared_ptr<detail::Promise<void>>& promise) {
  while (!operations->empty() && operations->back()->ready()) operations->pop_back();
  if (operations->empty()) return promise->set();
  when_ready(*operations->back(), [=] { set_when_ready(operations, promise); });
}

void Constituents::clear() {
  std::vector<detail::Watch> states;  // Destroyed after the lock, since that may run the program's destructors.
  const std::lock_guard lock(mutex_);
  states.swap(states_);
}

std::vector<detail::Watch> Constituents::operations(Reach reach) {
  std::vector<detail::Watch> found;
  std::set<std::shared_ptr<Constituents>> seen{shared_from_this()};
  for (std::vector<Constituents*> to_visit{this}; !to_visit.empty();) {
    Constituents& next = *to_visit.back();
    to_visit.pop_back();
    const std::lock_guard lock(next.mutex_);
    for (const detail::Watch& watch : next.states_) {
      detail::State& state = *watch;
      if (state.ready() || (reach == Reach::without_futures && state.has_readers())) continue;
      if (dynamic_cast<const Request*>(&state) != nullptr) found.emplace_back(state);
      const auto* inner = dynamic_cast<const Combination*>(&state);
      if (inner != nullptr && seen.insert(inner->constituents).second) to_visit.push_back(inner->constituents.get());
    }
  }
  return found;
}

detail::State& Constituents::operations_ended() {
  std::call_once(watched_, [this] {
    const auto promise = std::make_shared<detail::Promise<void>>();
    operations_ended_ = detail::Watch(promise->state());
    set_when_ready(std::make_shared<std::vector<detail::Watch>>(operations(Reach::all)), promise);
  });
  return *operations_ended_;
}

void Constituents::expedite(Urgency level) {
  // Threads that race here only walk once more.
  if (urgency_ >= level) return;
  urgency_ = level;
  for (const detail::Watch& operation : operations(Reach::all)) static_cast<Request&>(*operation).expedite(level);
}

Combination::Combination(std::vector<detail::Watch> states)
    : State(1), constituents(std::make_shared<Constituents>(std::move(states))) {
  for (const detail::Watch& state : constituents->states()) {
    lock_ = state->engine_lock();
    if (lock_ != nullptr) break;
  }
  borrowing.exceptions_at_start = static_cast<std::uint8_t>(std::uncaught_exceptions());
  borrowing.borrows =
      std::ranges::any_of(constituents->states(), [](const detail::Watch& state) { return borrows_buffers(*state); });
}

/// An operation that the program has another future of is left to that.
void Combination::unwound() noexcept {
  if (!borrowing.is_unwound() || is_inherited(*this)) return;
  std::vector<detail::Watch> operations = constituents->operations(Constituents::Reach::without_futures);
  std::erase_if(operations, [](const detail::Watch& operation) { return !borrows_buffers(*operation); });
  for (const detail::Watch& operation : operations) static_cast<Request&>(*operation).expedite(Urgency::unwound);
  if (runs_an_engine()) return;
  for (const detail::Watch& operation : operations) operation->wait(never);
}

bool borrows_buffers(const detail::State& state) {
  if (state.ready()) return false;
  if (const auto* request = dynamic_cast<const Request*>(&state)) return request->borrowing.borrows;
  const auto* combination = dynamic_cast<const Combination*>(&state);
  return combination != nullptr && combination->borrowing.borrows;
}

}  // namespace towline
