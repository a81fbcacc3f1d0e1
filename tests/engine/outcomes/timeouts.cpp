#include "engine/lone_engine.hpp"

using namespace towline;
using namespace std::chrono_literals;

TEST_CASE("an unmatched receive times out on time, though its sender is silent") {
  for (const Time timeout : {Time(50ms), Time(1200ms), Time(3s)}) {
    CAPTURE(timeout.count());
    LoneEngine rank({.report_after = 1s});
    const Request& receive = rank.submit(Kind::recv, timeout);
    rank.pass(timeout - 10ms);
    REQUIRE(!receive.ready());
    rank.pass(10ms);
    CHECK(code_of(receive) == Errc::timeout);
    rank.pass(1min);
    CHECK(rank.engine.status().lost.empty());
  }
}

TEST_CASE("a send times out only when its receiver agrees") {
  LoneEngine rank({.credit_bytes = 0});
  const Request& send = rank.submit(Kind::send, 100ms);
  rank.pass(5s);
  rank.answer_recall(false);
  rank.pass(5s);
  REQUIRE(!send.ready());
  rank.answer_recall(true);
  CHECK(code_of(send) == Errc::timeout);
}

TEST_CASE("an abort waits for every rank's answer, and spares a collective that one has finished") {
  LoneEngine rank;
  const Request& barrier = rank.submit(Kind::barrier);
  rank.submit(Kind::abort);
  rank.pass(5s);
  rank.hear(wire::CollectiveMessage{.call = {.source = 1, .signature = barrier.signature}});
  REQUIRE(!barrier.ready());
  rank.hear(wire::Vote{rank.last_sent<wire::Prepare>().query, 1});
  CHECK(code_of(barrier) == std::nullopt);
}
