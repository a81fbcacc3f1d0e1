#include "engine/lone_engine.hpp"

using namespace towline;
using namespace std::chrono_literals;

TEST_CASE("what needs a silent peer's word waits for it, until the peer is lost") {
  for (const Kind kind : {Kind::barrier, Kind::send}) {
    CAPTURE(name_of(kind));
    LoneEngine rank({.credit_bytes = 0, .lost_after = 5s});
    const Request& request = rank.submit(kind, 200ms);
    rank.pass(5200ms);
    REQUIRE(!request.ready());
    rank.pass(1s);
    CHECK(code_of(request) == Errc::peer_lost);
    CHECK_THROWS_WITH(request.throw_error(), Catch::Contains("world rank 1 is lost"));
    CHECK(rank.engine.status().list_lost() == std::vector{1});
    CHECK(rank.transport.disconnected == std::vector{1});
    CHECK(std::holds_alternative<wire::Lost>(rank.sent().back()));
  }
}

TEST_CASE("a silent peer is not lost while no timeout passes, nor ever if the setting says so") {
  const bool has_timeout = GENERATE(false, true);
  LoneEngine rank({.lost_after = has_timeout ? never : 1s});
  const Request& barrier = rank.submit(Kind::barrier, has_timeout ? 1s : never);
  rank.pass(100s);
  CHECK(!barrier.ready());
  CHECK(rank.engine.status().lost.empty());
}

TEST_CASE("any byte from a peer is a sign of life") {
  LoneEngine rank({.lost_after = 1s});
  const Request& barrier = rank.submit(Kind::barrier, 10ms);
  for (int beat = 0; beat < 20; ++beat) {
    rank.pass(700ms);
    rank.hear(wire::Repayment{});
  }
  CHECK(!barrier.ready());
  rank.pass(1300ms);
  CHECK(code_of(barrier) == Errc::peer_lost);
}

TEST_CASE("the time in which a rank stands still does not count against its peer") {
  LoneEngine rank({.lost_after = 1s});
  const Request& barrier = rank.submit(Kind::barrier, 10ms);
  rank.pass(800ms);
  rank.context.now += 1min;
  rank.pass(100ms);
  CHECK(!barrier.ready());
}

TEST_CASE("nothing more is read from a lost rank, but its whole messages can still be received") {
  LoneEngine rank({.lost_after = 1s});
  const wire::Message message{.address = {.source = 1}};
  rank.hear(message);
  rank.submit(Kind::barrier, 10ms);
  rank.pass(2s);
  rank.hear(message);
  CHECK(code_of(rank.submit(Kind::recv)) == std::nullopt);
  CHECK(code_of(rank.submit(Kind::recv)) == Errc::peer_lost);
  CHECK(code_of(rank.submit(Kind::send)) == Errc::peer_lost);
}

TEST_CASE("a rank that is told of its own loss fails what it waits for") {
  LoneEngine rank;
  const Request& barrier = rank.submit(Kind::barrier);
  const Request& listener = rank.submit(Kind::recv, never, any_source);
  rank.hear(wire::Lost{0, "the evidence"});
  CHECK(code_of(barrier) == Errc::peer_lost);
  CHECK_THROWS_WITH(listener.throw_error(), Catch::Contains("the evidence"));
  CHECK(rank.engine.status().list_lost() == std::vector{0});
}

TEST_CASE("a channel's report comes from its first rank, however late, or from the next if that has closed it") {
  LoneEngine rank;
  rank.world.members = std::make_shared<std::vector<int>>(std::vector{1, 0});
  rank.world.rank = 1;
  const Request& receive = rank.submit(Kind::recv, never, 0);
  rank.submit(Kind::abort);
  rank.pass(8s);
  REQUIRE(!receive.ready());

  SECTION("it answers") {
    rank.hear(wire::Verdict{rank.last_sent<wire::Propose>().query, {.failure = {Errc::mismatch, "its pick"}}});
    CHECK_THROWS_WITH(receive.throw_error(), "its pick");
  }
  SECTION("it declines") {
    rank.hear(wire::Decline{rank.last_sent<wire::Propose>().query});
    CHECK(std::holds_alternative<wire::Propose>(rank.sent().back()));
    CHECK(rank.transport.packets.back().peer == 0);
  }
}
