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

TEST_CASE("on a failed channel, a receive waits for a pushed message while its sender is heard from") {
  using namespace std::chrono_literals;
  Parts parts;
  Engine engine(parts.context, parts.transport, parts.closed);
  const auto hear = [&](const Envelope& envelope) { parts.transport.hear(envelope), engine.turn(); };
  const auto pass = [&](Time span) {
    for (const Time end = parts.context.now + span; parts.context.now < end; engine.turn()) parts.context.now += 100ms;
  };
  std::byte buffer{};
  const auto post = [&]() -> Request& {
    Request& receive = parts.make(Kind::recv);
    receive.out = {&buffer};
    receive.signature.count = 1;
    engine.admit(receive);
    engine.turn();
    return receive;
  };
  const auto got = [&](const Request& receive) {
    return receive.ready() && !receive.error ? static_cast<int>(buffer) : -1;
  };
  const std::array payloads{std::byte{7}, std::byte{8}};
  const Envelope fill{.header = {.verb = Verb::fill, .id = 1, .bytes = 1}, .payload = payloads.data()};

  const Request& first = post();
  hear({{.verb = Verb::rendezvous, .detail = static_cast<int>(Offer::unasked), .source = 1, .id = 1, .bytes = 1}});
  hear({.header = {.verb = Verb::eager, .source = 1, .bytes = 1}, .payload = &payloads[1]});
  hear(carrying({.verb = Verb::fail}, {Errc::aborted, "the report"}));
  for (int beat = 0; beat < 5; ++beat) pass(300ms), hear({{.verb = Verb::pong}});
  REQUIRE(!first.ready());

  SECTION("and so keeps the order") {
    hear(fill);
    CHECK(got(first) == 7);
    CHECK(got(post()) == 8);
  }
  SECTION("and if that falls silent, no message is hidden or lost") {
    pass(1100ms);
    REQUIRE(first.ready());
    CHECK_THROWS_WITH(first.throw_error(), "the report");
    const Request& second = post();
    pass(600ms);
    CHECK(got(second) == 8);
    CHECK_THROWS_WITH(post().throw_error(), "the report");
    hear(fill);
    CHECK(got(post()) == 7);
  }
}
