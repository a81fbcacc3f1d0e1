#include "world.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "per_process.hpp"

namespace towline::pytorch {
namespace {

void add_to(Counters& total, const Counters& more) {
  for (const auto field : {&Counters::submitted, &Counters::succeeded, &Counters::failed, &Counters::bytes_sent,
                           &Counters::bytes_received, &Counters::envelopes_sent, &Counters::packets_sent,
                           &Counters::chunks_sent, &Counters::bytes_staged, &Counters::bytes_held}) {
    total.*field += more.*field;
  }
}

}  // namespace

/// A runtime from its start to the end of its shutdown, which outlasts the `World`.
class World::Life : public std::enable_shared_from_this<Life> {
 public:
  struct Census {
    std::vector<std::shared_ptr<Life>> living;
    Counters of_the_ended;
  };

  explicit Life(Runtime runtime) : runtime_(std::move(runtime)) {}

  static std::shared_ptr<Life> begin(Runtime runtime) {
    auto life = std::make_shared<Life>(std::move(runtime));
    auto& all = per_process<Register>();
    const std::lock_guard lock(all.mutex);
    all.census.living.push_back(life);
    return life;
  }

  static Census census() {
    auto& all = per_process<Register>();
    const std::lock_guard lock(all.mutex);
    return all.census;
  }

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  [[nodiscard]] std::shared_future<void> ended() const { return ended_; }
  [[nodiscard]] bool ending() const { return ending_; }

  /// If there is no thread to be had, the runtime lives on.
  void begin_ending() {
    if (ending_.exchange(true)) return;
    try {
      std::thread(end, shared_from_this()).detach();
    } catch (const std::system_error&) {
      ending_ = false;
    }
  }

 private:
  struct Register {
    std::mutex mutex;
    Census census;
  };

  static void end(std::shared_ptr<Life> life) {
    life->runtime_.shutdown();
    Counters last = life->runtime_.counters();
    last.bytes_held = 0;
    std::promise<void> done = std::move(life->done_);
    // The runtime must not be destroyed while the process exits.
    if (!interpreter::closed()) {
      auto& all = per_process<Register>();
      const std::lock_guard lock(all.mutex);
      add_to(all.census.of_the_ended, last);
      std::erase(all.census.living, life);
    }
    life.reset();
    done.set_value();
  }

  Runtime runtime_;
  std::promise<void> done_;
  std::shared_future<void> ended_ = done_.get_future();
  std::atomic<bool> ending_{false};  ///< Publishes nothing.
};

/// It joins on another thread, so that Ctrl-C can interrupt the wait for a host that cannot be reached.
std::shared_ptr<World> World::join(Endpoint endpoint, const std::vector<std::string>& addresses, Timeout timeout) {
  Config config;
  config.timeout = timeout.value().value_or(config.timeout);
  std::packaged_task<std::shared_ptr<World>()> joining([own = std::move(endpoint), addresses, config]() mutable {
    return std::make_shared<World>(towline::join(std::move(own), addresses, config));
  });
  std::future<std::shared_ptr<World>> joined = joining.get_future();
  std::thread(std::move(joining)).detach();
  while (joined.wait_for(interpreter::signal_interval) != std::future_status::ready) interpreter::check_signals();
  interpreter::park_if_ending();
  return joined.get();
}

World::World(Runtime runtime) : life_(Life::begin(std::move(runtime))) {}

World::~World() {
  if (!inherited() && !interpreter::closed()) life_->begin_ending();
}

Comm World::comm() const { return life_->runtime().world(); }

bool World::intact() const { return life_->runtime().lost().empty(); }

std::shared_future<void> World::ended() const { return life_->ended(); }

void World::end_unclaimed_operations(std::chrono::nanoseconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (claims_.use_count() == 1 && !life_->runtime().pending().empty()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      detail::withdraw(life_->runtime(), "it aborted its last process group, and did not wait for a silent peer");
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Counters World::counters() {
  const Life::Census census = Life::census();
  Counters total = census.of_the_ended;
  for (const auto& life : census.living) add_to(total, life->runtime().counters());
  return total;
}

std::vector<Pending> World::pending() {
  std::vector<Pending> all;
  for (const auto& life : Life::census().living) {
    const std::vector<Pending> own = life->runtime().pending();
    all.insert(all.end(), own.begin(), own.end());
  }
  std::ranges::stable_sort(all, std::greater(), &Pending::age);
  return all;
}

void World::wait_for_endings(std::chrono::nanoseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (const auto& life : Life::census().living) {
    if (life->ending()) life->ended().wait_until(deadline);
  }
}

void World::end_all() {
  // All begin before any is waited for, since two ranks may have their worlds in different orders.
  const Life::Census census = Life::census();
  for (const auto& life : census.living) life->begin_ending();
  for (const auto& life : census.living) {
    if (life->ending()) life->ended().wait();
  }
}

}  // namespace towline::pytorch
