#include "progress/request/engine_lock.hpp"

#include <thread>
#include <vector>

#include "support/catch.hpp"

using namespace towline;

namespace {

/// Counts its turns with no atomic, so that two threads at once lose some, and ThreadSanitizer sees them.
struct CountingRunner final : EngineLock::Runner {
  void run_for(const detail::State& /*awaited*/, Time /*now*/, Time /*deadline*/) noexcept override { turn(); }
  void turn() {
    const int before = turns;
    if (before % 16 == 0) std::this_thread::yield();
    turns = before + 1;
    ++true_turns;
  }

  int turns = 0;
  std::atomic<int> true_turns = 0;
};

}  // namespace

TEST_CASE("one thread at a time has the engine, and callers cannot keep the progress thread from it") {
  const EngineLock::Pointer lock = EngineLock::make();
  CountingRunner runner;
  const detail::Promise<void> promise;
  const detail::Reference awaited = promise.state();
  lock->open_to(&runner);
  {
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) lock->try_to_run(*awaited, steady_now(), never);
      });
    }
    for (int turn = 0; turn < 50 || runner.true_turns < 1000; ++turn) {
      const std::lock_guard guard(*lock);
      runner.turn();
    }
    const std::lock_guard guard(*lock);
    lock->open_to(nullptr);
  }
  CHECK(runner.turns == runner.true_turns);

  const int turns = runner.turns;
  lock->try_to_run(*awaited, steady_now(), never);
  CHECK(runner.turns == turns);
}

TEST_CASE("an engine's lock outlives its runtime, and serves the next") {
  EngineLock::Pointer lock = EngineLock::make();
  const EngineLock* const first = lock.get();
  lock.reset();
  CHECK(EngineLock::make().get() == first);
}
