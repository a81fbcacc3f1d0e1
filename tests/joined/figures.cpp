// Measurements, which run only when their tag is named. They require the right results, and no speed.

#include <algorithm>
#include <random>
#include <thread>

#include "joined/training.hpp"

namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

void print_spread(std::vector<Milliseconds> times) {
  std::ranges::sort(times);
  std::printf(" %9.1f %7.1f", times[times.size() / 2].count(), times.back().count());
}

void measure_pauses(const TrainingJob::Plan& plan) {
  std::mt19937 random(1);
  std::vector<Milliseconds> to_loss(20);
  std::vector<Milliseconds> to_sum(to_loss.size());
  for (std::size_t round = 0; round < to_loss.size(); ++round) {
    TrainingJob job(plan);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    const Clock::time_point killed = job.kill(static_cast<int>(round) % plan.size);
    job.require_agreement(job.alive());
    for (const int rank : job.alive()) {
      to_loss[round] = std::max<Milliseconds>(to_loss[round], job[rank].first_loss.load() - killed);
      to_sum[round] = std::max<Milliseconds>(to_sum[round], job[rank].next_sum.load() - killed);
    }
  }
  std::printf("%5d %5d %9zu", plan.size, plan.hosts == nullptr ? 1 : 2, plan.count * sizeof(float));
  print_spread(to_loss);
  print_spread(to_sum);
  std::puts("");
}

}  // namespace

TEST_CASE("the pause after a kill", "[.pause-time]") {
  const TwoHosts hosts;
  std::puts("From SIGKILL to the last survivor's, in ms, over 20 kills");
  std::puts("ranks hosts     bytes peer_lost   worst  next sum   worst");
  for (const TwoHosts* placement : std::array<const TwoHosts*, 2>{nullptr, &hosts}) {
    for (const int size : {4, 8}) {
      for (const std::size_t count : {1, 1 << 18, 1 << 22})
        measure_pauses({.size = size, .count = count, .hosts = placement});
    }
  }
}

TEST_CASE("the time in which 64 processes join", "[.join-time]") {
  constexpr int size = 64;
  for (const bool shared_memory : {true, false}) {
    Places places(size);
    std::deque<Child> ranks;
    const Clock::time_point start = Clock::now();
    for (int rank = 0; rank < size; ++rank) {
      ranks.emplace_back([&] {
        const Runtime runtime =
            towline::join(std::move(places.endpoints[rank]), places.addresses, settings(shared_memory));
        runtime.world().barrier().get();
        if (rank != 0) return;
        std::fprintf(stderr, "%d ranks were forked, joined and met in a barrier in %.0f ms, with shared memory %s\n",
                     size, Milliseconds(Clock::now() - start).count(), shared_memory ? "on" : "off");
      });
    }
    for (Child& rank : ranks) REQUIRE(rank.succeeded());
  }
}
