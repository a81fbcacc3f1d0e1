#include "stalled_link.hpp"

#include "world.hpp"

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Time shutdown_timeout = 60s;
constexpr Time silence_limit = 10s;

struct Ended {
  Time after{};  ///< From the start of the stall.
  std::set<int> lost;
};

/// Rank 1 leaves first, and gets its farewells. Then the link from rank 2 stalls, with that rank's `Leave` on it.
Ended shut_down_with_stall(Time span) {
  const Config config{.timeout = shutdown_timeout,
                      .pinned_bytes = 0,
                      .log_level = LogLevel::off,
                      .shared_memory = false,
                      .lost_after = silence_limit};
  World world(1, config, {0, 1, 2}, 10us);
  world.nodes[1].shut_down();
  world.run_until([&] { return world.now > 1s; });
  const Time start = world.now;
  world.nodes[2].stall_link(1, span);
  world.nodes[0].shut_down();
  world.nodes[2].shut_down();

  world.run_until([&] {
    insist(world.nodes[0].context.counters.envelopes_sent < 5000, "the final count is repeated with no pause");
    return world.ranks_over == std::ssize(world.nodes);
  });
  Ended ended{.after = world.now - start, .lost = world.nodes[0].engine.status().lost};
  world.run_to_end();
  return ended;
}

}  // namespace

void shut_down_over_stalled_links() {
  for (const Time span : {Time(1s), shutdown_timeout + silence_limit / 2}) {
    const Ended healed = shut_down_with_stall(span);
    insist(healed.lost.empty(), "a rank was lost, though its link healed in time");
    insist(healed.after >= span && healed.after < span + 1s, "shutdown did not end when the link healed");
  }
  const Ended broken = shut_down_with_stall(5min);
  insist(broken.lost == std::set{1}, "the rank behind the stalled link was not lost");
  insist(broken.after < shutdown_timeout + silence_limit + 5s, "shutdown outlasted its timeout");
}

}  // namespace towline::simulation
