#include "progress/device/cuda/poll_interval.hpp"

#include "support/catch.hpp"

TEST_CASE("a GPU's thread looks at a gate often enough for a kernel of up to a second, and never spins") {
  using namespace std::chrono_literals;
  using towline::cuda::poll_interval;
  for (towline::Time idle = 1us; idle <= 1s; idle += idle / 3) {
    CHECK(poll_interval(idle, 2ms) <= 120us);
    CHECK(poll_interval(idle, 2ms) >= (idle < 1ms ? 10us : 100us));
  }
  CHECK(poll_interval(1min, 2ms) == 2ms);
  CHECK(poll_interval(30ms, 50us) == 50us);
}
