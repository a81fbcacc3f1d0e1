#include "progress/pacer.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("the progress thread does not sleep on a status question that came after its last turn") {
  using namespace std::chrono_literals;
  Parts parts({.max_sleep = 200ms});
  shm::ShmTransport transport(parts.context, parts.transport, {}, 0);
  StatusDesk desk;
  Sleeper sleeper;
  Pacer pacer(parts.context.config, parts.inbox, transport, sleeper, desk, {});
  Activity idle{};
  idle.until_alarm = 1h;

  // This leaves the question on the desk, and rings before the doorbell is marked.
  REQUIRE_FALSE(desk.ask(0s));
  // Nothing rings again, so sleeping this often would take minutes.
  int waits_left = 1000;
  const Time deadline = steady_now() + 20s;
  for (; waits_left > 0 && steady_now() < deadline; --waits_left) {
    std::unique_lock lock(parts.inbox.engine_lock());
    pacer.wait(idle, {.now = steady_now() + 1min}, lock);
  }
  REQUIRE(waits_left == 0);
  REQUIRE(desk.take_question());
}
