#include "self_test.hpp"

#include <array>
#include <chrono>
#include <cstdio>
#include <future>
#include <stdexcept>
#include <vector>

#include <towline/towline.hpp>

#include "pattern.hpp"

namespace info {
namespace {

using bench::Pattern;
using namespace std::chrono_literals;

constexpr towline::Options patient{.timeout = 30s};
constexpr std::size_t large = 1 << 20;

void pass_round_the_ring(const towline::Comm& ring, std::size_t count) {
  const int previous = (ring.rank() + ring.size() - 1) % ring.size();
  std::vector<float> out(count);
  std::vector<float> in(count);
  Pattern::of_rank(ring.rank()).fill(out);
  towline::when_all(ring.recv(in, previous, patient), ring.send(out, (ring.rank() + 1) % ring.size(), patient)).get();
  if (Pattern::of_rank(previous).count_wrong(in) > 0) throw std::runtime_error("self-test: a message arrived wrong");
}

/// Returns the mean time.
std::chrono::duration<double> reduce(const towline::Comm& world, std::size_t count, int times) {
  std::vector<float> data(count);
  std::chrono::duration<double> total{};
  for (int i = 0; i < times; ++i) {
    Pattern::of_rank(world.rank()).fill(data);
    const auto start = std::chrono::steady_clock::now();
    world.all_reduce(data, towline::Op::sum, patient).get();
    total += std::chrono::steady_clock::now() - start;
    if (Pattern::of_sum(world.size()).count_wrong(data) > 0) throw std::runtime_error("self-test: a sum is wrong");
  }
  return total / times;
}

}  // namespace

std::string self_test() {
  const towline::Runtime runtime;
  const towline::Comm world = runtime.world();
  auto messages = std::async(std::launch::async, [ring = world.channel("ring")] {
    pass_round_the_ring(ring, 1);
    pass_round_the_ring(ring, large);
  });
  reduce(world, large, 1);
  messages.get();

  world.barrier(patient).get();
  const double small_us = reduce(world, 1, 100).count() * 1e6;
  const double large_ms = reduce(world, large, 3).count() * 1e3;
  // No rank says that it passed unless all did.
  world.barrier(patient).get();
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "passed. An all-reduce took %.0f us for 4 bytes, and %.1f ms for 4 MiB",
                small_us, large_ms);
  return text.data();
}

}  // namespace info
