// A measurement, not a test: how long after a kernel's end its operation moves, and what the waiting costs. It uses
// the driver alone, so it runs on the simulated one too, where the kernel and the queries are the host's own work.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>

#include "bench/shortest_sleep.hpp"
#include "job.hpp"

TEST_CASE("from a kernel's end to the arrival of a small message that waited for it", "[.][gate-delay]") {
  using Clock = std::chrono::steady_clock;
  using Micros = std::chrono::duration<double, std::micro>;
  const WarmJob job;
  const gpu::Stream stream;
  const auto percent_of_a_core = [](Micros span) {
    const std::clock_t used = std::clock();
    std::this_thread::sleep_for(span);
    return 1e8 * static_cast<double>(std::clock() - used) / CLOCKS_PER_SEC / span.count();
  };
  constexpr int rounds = 61;
  std::vector<double> delays;
  std::vector<double> shares;
  for (int round = 0; round < rounds; ++round) {
    const std::array out{round};
    std::array in{-1};
    gpu::Hold kernel(stream.get());
    const double without = percent_of_a_core(10ms);
    const auto sent = job.world.send(out, job.rank, {.after = stream.get()});
    const auto received = job.world.recv(in, job.rank);
    shares.push_back(percent_of_a_core(30ms + round * 37us) - without);  // Its end meets every phase of the polling.
    kernel.release();
    while (!kernel.over()) std::this_thread::yield();
    const auto ended = Clock::now();
    while (!received.ready()) std::this_thread::yield();
    delays.push_back(Micros(Clock::now() - ended).count());
    when_all(sent, received).get();
    REQUIRE(in == out);
  }
  std::ranges::sort(delays);
  std::ranges::sort(shares);
  std::printf("%s driver, after a 30 ms kernel: median %.0f us, 9 in 10 within %.0f us, at %.1f%% of a core\n",
              gpu::simulated() ? "simulated" : "real", delays[rounds / 2], delays[rounds * 9 / 10], shares[rounds / 2]);
  std::printf("the shortest sleep here takes %.0f us\n", 1e6 * bench::shortest_sleep_seconds());
}
