#include "engine/parts.hpp"
#include "progress/engine.hpp"

using namespace towline;

TEST_CASE("a timeout is half a second late when rank 0 is frozen, and no later") {
  using namespace std::chrono_literals;
  for (const Time timeout : {Time(200ms), Time(1200ms), Time(3s)}) {
    for (const Kind kind : {Kind::barrier, Kind::send, Kind::recv}) {
      Parts parts({.credit_bytes = 0, .report_after = 1s});
      parts.world.members = std::make_shared<std::vector<int>>(std::vector{1, 0});
      parts.world.rank = 1;
      Engine engine(parts.context, parts.transport, parts.closed);
      Request& request = parts.make(kind);
      request.signature.rank = 0;
      request.timeout = timeout;
      engine.admit(request);
      for (; !request.ready() && parts.context.now < 1min; parts.context.now += 1ms) engine.turn();

      CAPTURE(name_of(kind), timeout.count());
      CHECK(parts.context.now > timeout);
      CHECK(parts.context.now <= timeout + 505ms);
      CHECK_THROWS_AS(request.throw_error(), Error);
    }
  }
}

TEST_CASE("an abort waits for the answer of a rank that is still heard from") {
  using namespace std::chrono_literals;
  Parts parts;
  Engine engine(parts.context, parts.transport, parts.closed);
  const auto hear = [&](const Envelope& envelope) { parts.transport.hear(envelope), engine.turn(); };
  Request& barrier = parts.make(Kind::barrier);
  barrier.signature.rank = 0;
  engine.admit(barrier);
  engine.turn();
  engine.admit(parts.make(Kind::abort));
  for (; parts.context.now < 900ms; parts.context.now += 100ms) hear({{.verb = Verb::pong}});
  REQUIRE(!barrier.ready());

  hear({.header = {.verb = Verb::eager, .collective = true, .source = 1}, .signature = barrier.signature});
  REQUIRE(!barrier.ready());
  hear({{.verb = Verb::held, .place = 1, .id = 1}});
  REQUIRE(barrier.ready());
  CHECK(!barrier.error);
}

TEST_CASE("a receive on a failed channel gives its sender half a second to push the message") {
  using namespace std::chrono_literals;
  Parts parts;
  Engine engine(parts.context, parts.transport, parts.closed);
  const auto hear = [&](const Envelope& envelope) { parts.transport.hear(envelope), engine.turn(); };
  std::byte buffer{};
  const std::byte payload{7};
  Request& receive = parts.make(Kind::recv);
  receive.out = {&buffer};
  receive.signature.count = 1;
  engine.admit(receive);
  hear({{.verb = Verb::rendezvous, .detail = static_cast<int>(Offer::unasked), .source = 1, .id = 1, .bytes = 1}});
  hear(carrying({.verb = Verb::fail}, {Errc::aborted, "the report"}));
  parts.context.now += 400ms;
  engine.turn();
  REQUIRE(!receive.ready());

  SECTION("which it does") {
    hear({.header = {.verb = Verb::fill, .id = 1, .bytes = 1}, .payload = &payload});
    REQUIRE(receive.ready());
    CHECK((!receive.error && buffer == payload));
  }
  SECTION("and no longer") {
    parts.context.now += 100ms;
    engine.turn();
    REQUIRE(receive.ready());
    CHECK_THROWS_WITH(receive.throw_error(), "the report");
    CHECK(engine.status().messages_held == 1);
    engine.drop_untaken();
  }
}
