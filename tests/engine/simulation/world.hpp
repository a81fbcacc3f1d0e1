#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <vector>

#include "connections.hpp"
#include "engine/transport/heap_segment.hpp"
#include "node.hpp"

// Many real engines on one thread, with a virtual clock. All that happens follows from the seed.
namespace towline::simulation {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  int below(std::size_t bound) { return static_cast<int>((mix(state_, ++draws_) >> 32) * bound >> 32); }
  bool percent(int chance) { return below(100) < chance; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// Spread evenly over the orders of magnitude from a microsecond up to `longest`.
  Time delay(Time longest) {
    return std::chrono::microseconds(1) + Time(longest.count() * below(1024) >> (10 + below(10)));
  }

 private:
  std::uint64_t state_;
  std::uint64_t draws_ = 0;
};

class World {
 public:
  /// `placement` has each rank's host. Its ranks share memory if the config says so.
  World(std::uint64_t seed, const Config& config, std::vector<int> placement, Time latency, Tree control = {},
        bool is_joined = false);

  void after(Time delay, std::function<void()> event);
  /// Runs events until `done` says so. Ten virtual minutes count as a hang, beyond the time on the links.
  void run_until(const std::function<bool()>& done);
  /// Until every rank has shut down, and nothing is left on the wire.
  void run_to_end();

  /// How long bytes that leave now take to reach another host. Each host's link carries one thing at a time
  /// each way.
  Time transit(int from, int to, std::size_t bytes);

  double link_bytes_per_second = 0;  ///< With none, only `latency` counts.
  Time link_delay{};
  Random random;
  Time now{};
  Time latency;  ///< The longest.
  Tree tree;
  const bool joined;
  const Time lost_after;
  int ranks_over = 0;
  int ranks_dead = 0;
  bool may_leave_packets = false;  ///< A rank is lost, or stood still in the last step of shutdown.
  Time longest_transit{};
  std::vector<int> hosts;
  std::deque<Doorbell> doorbells;
  std::deque<HeapSegment> segments;
  Connections connections{*this, static_cast<int>(hosts.size())};
  std::deque<Node> nodes;

 private:
  [[nodiscard]] std::string pending() const;
  shm::Node make_host(const std::vector<int>& ranks);

  /// When, in which order among those of that moment, and where in `actions_`.
  using Event = std::tuple<Time, std::uint32_t, std::uint32_t>;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<std::function<void()>> actions_;
  std::vector<std::uint32_t> free_actions_;
  std::uint32_t scheduled_ = 0;
  Time on_links_{};
  std::map<int, Time> sending_until_;  ///< By host.
  std::map<int, Time> receiving_until_;
};

/// Aborts unless the condition holds: engines cannot be unwound in mid-flight.
void insist(bool condition, std::string_view what);

}  // namespace towline::simulation
