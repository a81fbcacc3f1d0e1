#include "world.hpp"

#include <cstdlib>
#include <iostream>

namespace towline::simulation {

using namespace std::chrono_literals;

void insist(bool condition, std::string_view what) {
  if (condition) return;
  std::cerr << what << '\n';
  std::abort();
}

World::World(std::uint64_t seed, const Config& config, std::vector<int> placement, Time longest_latency, Tree control,
             bool is_joined)
    : random(seed),
      latency(longest_latency),
      tree(control),
      joined(is_joined),
      lost_after(config.lost_after),
      may_leave_packets(joined),
      hosts(std::move(placement)),
      doorbells(hosts.size()) {
  gate_news = 0;  // Or a seed would depend on those before it.
  const int size = static_cast<int>(hosts.size());
  std::map<int, std::vector<int>> sharing;
  for (int rank = 0; rank < size && config.shared_memory; ++rank) sharing[hosts[rank]].push_back(rank);
  std::vector<shm::Node> views(size);
  for (const auto& [number, ranks] : sharing) {
    shm::Node host = make_host(ranks);
    for (; host.own < std::ssize(ranks); ++host.own) views[ranks[host.own]] = host;
  }
  for (int rank = 0; rank < size; ++rank) nodes.emplace_back(*this, config, rank, size, views[rank]).nudge({});
  for (const auto& [number, ranks] : sharing) {
    for (const int one : ranks) {
      for (const int other : ranks) connections.connect(one, other);
    }
  }
}

/// Its rings are often full, and its common slots often all taken.
shm::Node World::make_host(const std::vector<int>& ranks) {
  shm::Node host{{.ranks = static_cast<int>(ranks.size()),
                  .ring_bytes = random.among<std::size_t>({128, 256, 1024}),
                  .spare_bytes = 64,
                  .slot_bytes = random.among<std::size_t>({64, 512}),
                  .slots_per_peer = random.among({1, 4}),
                  .slots = random.among({0, 2, 8}),
                  .gpu_slot_bytes = random.among<std::size_t>({64, 1024})}};
  host.all_mapped = random.percent(80);
  for (const int rank : ranks)
    host.members.push_back({rank, random.percent(10), segments.emplace_back(host.layout).data(), &doorbells[rank]});
  return host;
}

Time World::transit(int from, int to, std::size_t bytes) {
  if (link_bytes_per_second == 0 || hosts[from] == hosts[to]) return {};
  const Time on_wire(static_cast<std::int64_t>(1e9 * static_cast<double>(bytes) / link_bytes_per_second));
  on_links_ += on_wire;
  Time& sending = sending_until_[hosts[from]];
  Time& receiving = receiving_until_[hosts[to]];
  sending = std::max(sending, now) + on_wire;
  receiving = std::max(receiving + on_wire, sending + link_delay);
  longest_transit = std::max(longest_transit, receiving - now);
  return receiving - now;
}

void World::after(Time delay, std::function<void()> event) {
  if (free_actions_.empty()) {
    free_actions_.push_back(actions_.size());
    actions_.emplace_back();
  }
  events_.emplace(now + delay, ++scheduled_, free_actions_.back());
  actions_[free_actions_.back()] = std::move(event);
  free_actions_.pop_back();
}

std::string World::pending() const {
  std::string report;
  for (const Node& node : nodes) {
    node.engine.status().channels.each_request([&](const Request& each) {
      report +=
          fmt::format("\nrank {} on host {}: {}, {}, last moved {} ago", node.context.rank, hosts[node.context.rank],
                      title(each), row_of(each.state()).name, seconds(now - each.timer.restarted));
      for (const Transfer& transfer : transfers_of(each)) {
        if (!transfer.open) continue;
        report += fmt::format("; {} {} by route {}, {} chunks, {} started and {} finished of {} bytes",
                              transfer.outgoing ? "to" : "from", transfer.peer, static_cast<int>(transfer.route),
                              transfer.chunks, transfer.started_bytes, transfer.finished_bytes, transfer.bytes);
      }
    });
  }
  return report;
}

void World::run_until(const std::function<bool()>& done) try {
  while (!done()) {
    if (events_.empty() || now > 10min + on_links_) insist(false, "the job hangs" + pending());
    const auto [moment, order, index] = events_.top();
    events_.pop();
    now = moment;
    free_actions_.push_back(index);
    std::exchange(actions_[index], nullptr)();
  }
} catch (const Fatal& fatal) {
  insist(false, std::string("the job is aborted: ") + fatal.what() + pending());
}

void World::run_to_end() {
  run_until([this] { return ranks_over + ranks_dead == std::ssize(nodes); });
  for (Node& node : nodes) node.wake_the_dead();
  run_until([this] { return ranks_over == std::ssize(nodes) && events_.empty(); });
}

}  // namespace towline::simulation
