#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("the engine does not rest before it has found a gate that fired, among a thousand") {
  struct Flag final : Gate {
    bool fired() override { return set; }
    void release() noexcept override { released = true; }
    bool set = false;
    bool released = false;
  };
  std::array<Flag, 1000> flags{};
  Parts parts;
  Engine engine(parts.context, parts.network, parts.closed);
  for (Flag& flag : flags) {
    Request& receive = parts.make(Kind::recv);
    receive.gating.gates[0] = GatePtr(&flag);
    engine.admit(receive);
  }
  const auto fire = [&](std::size_t index) {
    flags.at(index).set = true;
    ++gate_news;
  };
  const auto run = [&] {
    for (int turns = 0; engine.turn(); ++turns) REQUIRE(turns < 100);
  };
  for (int turns = 0; turns < 100; ++turns) engine.turn();
  REQUIRE_FALSE(engine.turn());
  fire(900);
  run();
  CHECK(flags[900].released);

  // This one fires behind a pass that has begun.
  fire(800);
  engine.turn();
  fire(10);
  run();
  CHECK((flags[800].released && flags[10].released));
  engine.fail_everything({Errc::shutdown, "the end"});
}
