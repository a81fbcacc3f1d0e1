#include <atomic>
#include <memory>

#include <towline/when.hpp>

#include "progress/request/combination.hpp"

namespace towline {
namespace {

/// Moves from future to future, starting at the list's end, where the last to finish usually is. It goes to the pool
/// only to be deleted, since it may be the last to hold a value or an exception of the program's.
struct All final : detail::Task {
  explicit All(Combination& result) : Task(detail::Lane::prompt), combination(result) {}
  ~All() override {
    combination.constituents->clear();
    combination.release();
  }

  bool start() noexcept override {
    for (; unchecked > 0; --unchecked) {
      detail::State& state = *combination.constituents->states()[unchecked - 1];
      if (!state.ready()) {
        state.attach(this);
        return false;
      }
      if (!state.error) continue;
      state.mark_error_read();
      first_failed = &state;
    }
    if (first_failed != nullptr) combination.error = first_failed->error;
    combination.complete();
    return true;
  }

  Combination& combination;  ///< This task is its writer.
  std::size_t unchecked = combination.constituents->states().size();
  const detail::State* first_failed = nullptr;
};

struct Race {
  void finish(std::size_t index) {
    if (!won.test_and_set()) promise.set(index);
  }

  detail::Promise<std::size_t> promise;
  std::atomic_flag won;  ///< Publishes nothing.
};

/// One future's place in a race.
struct Entrant final : detail::Task {
  Entrant(std::shared_ptr<Race> entered, std::size_t place) : race(std::move(entered)), index(place) {}
  bool start() noexcept override {
    race->finish(index);
    delete this;
    return false;
  }
  [[nodiscard]] bool obsolete() const noexcept override { return race->won.test(); }

  std::shared_ptr<Race> race;
  std::size_t index;
};

void require_valid(const std::vector<Future<void>>& futures, const std::string& call) {
  for (std::size_t index = 0; index < futures.size(); ++index) {
    if (!futures[index].valid())
      throw Error(Errc::invalid_argument, call + ": future " + std::to_string(index) + " is empty");
  }
}

}  // namespace

Future<void> when_all(std::vector<Future<void>> futures) {
  require_valid(futures, "when_all");
  std::vector<detail::Watch> states;
  states.reserve(futures.size());
  for (Future<void>& future : futures) states.emplace_back(detail::take_state(future));
  auto* combination = new Combination(std::move(states));
  Future<void> all{detail::Reference(combination)};
  auto* task = new All(*combination);
  if (task->start()) delete task;
  return all;
}

Future<std::size_t> when_any(const std::vector<Future<void>>& futures) {
  if (futures.empty()) throw Error(Errc::invalid_argument, "when_any: the list of futures is empty");
  require_valid(futures, "when_any");
  const auto race = std::make_shared<Race>();
  Future<std::size_t> any(race->promise.state());
  for (std::size_t index = 0; index < futures.size(); ++index) {
    if (!futures[index].ready()) continue;
    race->finish(index);
    return any;
  }
  for (std::size_t index = 0; index < futures.size(); ++index) {
    detail::State& state = detail::state_of(futures[index]);
    state.prune();  // A long-lived future may have lost many races before this one.
    state.attach(new Entrant(race, index));
  }
  return any;
}

}  // namespace towline
