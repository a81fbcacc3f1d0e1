#include "progress/request/combination.hpp"

#include <algorithm>
#include <set>
#include <typeinfo>

#include "progress/request/request.hpp"

namespace towline {

std::vector<Source> Constituents::sources(const std::shared_ptr<Constituents>& constituents) {
  std::vector<Source> found;
  std::set<std::shared_ptr<Constituents>> seen{constituents};
  std::vector<std::pair<Constituents*, bool>> to_visit{{constituents.get(), false}};
  while (!to_visit.empty()) {
    const auto [next, held_above] = to_visit.back();
    to_visit.pop_back();
    const std::lock_guard lock(next->mutex);
    for (const detail::Watch& watch : next->states) {
      detail::State& state = *watch;
      if (state.ready()) continue;
      const bool held = held_above || state.has_readers();
      if (typeid(state) == typeid(Request)) found.push_back({detail::Watch(state), held});
      const auto* inner = dynamic_cast<const Combination*>(&state);
      if (inner != nullptr && seen.insert(inner->constituents).second)
        to_visit.emplace_back(inner->constituents.get(), held);
    }
  }
  return found;
}

Combination::Combination(std::vector<detail::Watch> states) : State(1) {
  borrows = std::ranges::any_of(states, [](const detail::Watch& state) { return borrows_buffers(*state); });
  constituents->states = std::move(states);
}

/// An operation that the program has another future of is left to that.
void Combination::unwound() noexcept {
  if (!borrows || std::uncaught_exceptions() <= exceptions_at_start_ || in_forked_child()) return;
  std::vector<Source> sources = Constituents::sources(constituents);
  std::erase_if(sources, [](const Source& source) { return source.held || !borrows_buffers(*source.operation); });
  for (const Source& source : sources) static_cast<Request&>(*source.operation).urge(Urgency::unwound);
  if (is_progress_thread()) return;
  for (const Source& source : sources) source.operation->wait(never);
}

bool borrows_buffers(const detail::State& state) {
  if (state.ready()) return false;
  if (typeid(state) == typeid(Request)) return static_cast<const Request&>(state).borrows;
  return typeid(state) == typeid(Combination) && static_cast<const Combination&>(state).borrows;
}

}  // namespace towline
