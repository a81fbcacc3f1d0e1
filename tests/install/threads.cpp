// An outside program: each thread reduces on a channel of its own, and an error crosses the library's boundary.
#include <array>
#include <cstdio>
#include <string>
#include <thread>

#include <towline/towline.hpp>

int main() {
  const towline::Runtime runtime;
  const towline::Comm world = runtime.world();

  std::array<std::array<int, 1>, 4> sums{};
  std::array<std::thread, sums.size()> threads;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    threads[i] = std::thread([&, i] {
      sums[i][0] = world.rank() + 1;
      world.channel("thread " + std::to_string(i)).all_reduce(sums[i], towline::Op::sum).get();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto& sum : sums) {
    if (sum != sums[0]) return 1;
  }

  try {
    world.broadcast(sums[0], world.size()).get();
  } catch (const towline::Error&) {
    std::printf("the sum over %d ranks is %d\n", world.size(), sums[0][0]);
  }
}
