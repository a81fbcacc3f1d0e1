#include "progress/base/aba_guard.hpp"

#include <vector>

#include "support/catch.hpp"

TEST_CASE("too few pass a thread that is held up inside the guard for a 16-bit tag to come round") {
  using namespace std::chrono_literals;
  using towline::AbaGuard;
  static_assert(2 * AbaGuard::most_passing < 1 << 16);
  constexpr std::uint64_t each = 20'000;
  AbaGuard aba_guard;
  for (int before = 0; before < 5000; ++before) aba_guard.leave(aba_guard.enter());
  const std::uint64_t held_up = aba_guard.enter();

  std::atomic<std::uint64_t> passed = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::uint64_t i = 0; i < each; ++i, ++passed) aba_guard.leave(aba_guard.enter());
    });
  }
  for (std::uint64_t seen = 0; passed < AbaGuard::batch || std::exchange(seen, passed) != seen;)
    std::this_thread::sleep_for(20ms);
  CHECK(passed <= AbaGuard::most_passing);
  aba_guard.leave(held_up);
  threads.clear();
  CHECK(passed == 4 * each);
}
