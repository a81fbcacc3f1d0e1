// Combining futures with when_all and when_any.

#include <malloc.h>

#include <array>
#include <deque>
#include <stdexcept>

#include "api/gate.hpp"

TEST_CASE("when_all waits for every future, and holds the first error in its list") {
  const Job job;
  REQUIRE(when_all(std::vector<Future<void>>()).ready());
  const Gate slow(job);
  const Gate first(job);
  const Gate second(job);
  const auto thrown = first.future().then([](const Message&) { throw std::out_of_range("first"); });
  const auto all = when_all(slow.future(), thrown, second.future(), slow.future());
  second.future().cancel();
  first.open();
  thrown.wait();
  REQUIRE_FALSE(all.wait_for(5ms));
  slow.open();
  REQUIRE_THROWS_AS(all.get(), std::out_of_range);
}

TEST_CASE("when_any gives the index of a ready future, failed or not") {
  const Job job;
  const std::array gates{Gate(job), Gate(job), Gate(job)};
  const auto any = when_any(std::deque{gates[0].future(), gates[1].future(), gates[2].future()});
  REQUIRE_FALSE(any.wait_for(5ms));
  gates[2].open();
  REQUIRE(any.get() == 2);
  gates[1].future().cancel();
  REQUIRE(when_any(gates[0].future(), gates[1].future()).get() == 1);
  REQUIRE_FALSE(gates[0].future().ready());
  gates[0].open(5);
  REQUIRE(length(gates[0].future().get()) == 5);
  expect_error(Errc::invalid_argument, [] { when_any(std::vector<Future<void>>()); }, {"when_any"});
}

TEST_CASE("a future that loses race after race holds no memory for them", "[long]") {
  const Job job;
  const Gate stop(job);
  const auto patient = when_any(stop.future());
  const auto heap_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const auto any = when_any(stop.future(), job.world.recv_message(job.rank));
      job.world.send(Bytes(), job.rank).get();
      ensure(any.get() == 1, "the message wins");
    }
    return mallinfo2().uordblks;
  };
  const std::size_t before = heap_after(500);
  // A race that was kept would take about 100 bytes. The threads' caches of free blocks swing by up to 200 KB.
  REQUIRE(heap_after(20'000) < before + 500'000);
  stop.open();
  REQUIRE(patient.get() == 0);
}

TEST_CASE("no continuation is lost when its future completes while when_any clears old races off it") {
  struct Saboteur final : towline::detail::Task {
    explicit Saboteur(Future<void> victim) : future(std::move(victim)) {}
    void run() noexcept override {}
    [[nodiscard]] bool obsolete() const noexcept override { return future.cancel(); }
    Future<void> future;
  };
  const Job job;
  const Gate gate(job);
  const auto continued = gate.future().on_ready([](const Future<Message>&) {});
  towline::detail::state_of(gate.future()).attach(new Saboteur(gate.future()));
  REQUIRE(when_any(gate.future()).wait_for(patience));
  REQUIRE(continued.wait_for(patience));
}
