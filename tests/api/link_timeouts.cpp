// A link's timeout also ends the unmatched messages that it waits for, since they might wait for ever.

#include "api/job.hpp"

namespace {

/// An unmatched receive and an unmatched send, with no timeouts of their own.
struct Unmatched {
  Unmatched(const Job& job, const Comm& comm)
      : in(job.large),
        out(pattern(job.large, 1)),
        received(comm.recv(in, job.left, {.tag = 1})),
        sent(comm.send(out, job.right, {.tag = 2})) {}

  void require_timed_out() const {
    REQUIRE(received.ready());
    REQUIRE(sent.ready());
    expect_failure(Errc::timeout, received);
    expect_failure(Errc::timeout, sent);
  }

  Bytes in;
  Bytes out;
  Future<void> received;
  Future<void> sent;
};

}  // namespace

TEST_CASE("unmatched messages time out with the link that follows them, and their other ends notice nothing",
          "[runtimes]") {
  const Log log;
  const Job job;
  const Comm next = job.world.channel("next");
  const Unmatched first(job, job.world);
  SECTION("directly") {
    expect_failure(Errc::timeout, next.recv_message(job.left, {.timeout = 5ms, .follows = first.received}));
    expect_failure(Errc::timeout, next.send(Bytes(1), job.right, {.timeout = 5ms, .follows = first.sent}));
  }
  SECTION("through a nested when_all") {
    const auto both = when_all(first.received, when_all(first.sent));
    expect_failure(Errc::timeout, next.recv_message(job.left, {.timeout = 5ms, .follows = both}));
  }
  SECTION("through several links") {
    Future<void> last = when_all(first.received, first.sent);
    last = next.send(Bytes(1), job.right, {.tag = 1, .follows = last});
    last = next.recv_message(job.left, {.tag = 2, .follows = last});
    last = job.world.subgroup({job.rank}, "alone").barrier({.follows = last});
    expect_failure(Errc::timeout, next.recv_message(job.left, {.tag = 3, .timeout = 5ms, .follows = last}));
  }
  SECTION("from another runtime") {
    const Job other;
    const auto both = when_all(first.received, first.sent);
    expect_failure(Errc::timeout, other.world.recv_message(job.left, {.timeout = 5ms, .follows = both}));
  }
  first.require_timed_out();

  job.meet();
  for (const int tag : {1, 2}) {
    const auto received = job.world.recv_message(job.left, {.tag = tag});
    REQUIRE(!failure(job.world.send(pattern(job.large, 2), job.right, {.tag = tag})));
    REQUIRE(is_pattern(received.get().data, job.large, 2));
  }
}

TEST_CASE("unmatched messages end with a collective that times out while it waits for their buffer") {
  const Log log;
  const Job job;
  Bytes data(2 * job.large);
  const auto received = job.world.recv(std::span(data).first(job.large), job.left, {.tag = 1});
  const auto sent = job.world.send(std::span(data).last(job.large), job.right, {.tag = 2});
  expect_failure(Errc::timeout, job.world.all_reduce(data, Op::sum, {.timeout = 5ms}));
  REQUIRE(received.ready());
  REQUIRE(sent.ready());
  expect_failure(Errc::timeout, received);
  expect_failure(Errc::timeout, sent);
}

TEST_CASE("a link that failed in another way waits for unmatched messages, until its timeout if it has one") {
  const Log log;
  const Job job;
  const Comm next = job.world.channel("next");
  Unmatched first(job, job.world);
  const auto both = when_all(first.received, first.sent);
  SECTION("with no timeout") {
    const auto last = next.recv_message(job.left, {.follows = both});
    REQUIRE(last.cancel());
    REQUIRE_FALSE(last.wait_for(20ms));
    job.meet();
    const auto sent = job.world.send(pattern(job.large, 2), job.right, {.tag = 1});
    const auto received = job.world.recv_message(job.left, {.tag = 2});
    expect_failure(Errc::cancelled, last);
    REQUIRE(first.sent.ready());
    REQUIRE(is_pattern(first.in, job.large, 2));
    REQUIRE(!failure(when_all(both, sent, received)));
  }
  SECTION("with a timeout") {
    const auto last = next.recv_message(job.left, {.timeout = 30ms, .follows = both});
    const Errc code = last.cancel() ? Errc::cancelled : Errc::timeout;
    expect_failure(code, last);
    first.require_timed_out();
  }
}

TEST_CASE("a link that times out does not wait for a promise in a when_all") {
  const Log log;
  const Job job;
  towline::Promise<void> never;
  const Unmatched first(job, job.world);
  const auto all = when_all(first.received, when_all(never.future(), first.sent));
  expect_failure(Errc::timeout, job.world.channel("next").recv_message(job.left, {.timeout = 5ms, .follows = all}));
  first.require_timed_out();
  REQUIRE_FALSE(all.ready());
}
