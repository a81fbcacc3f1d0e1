// Both ends of a message agree, and so do all the ranks of a collective, however timeouts race.

#include <array>
#include <random>
#include <thread>

#include "api/job.hpp"

namespace {

void dawdle(std::mt19937& random, int most_us) { std::this_thread::sleep_for(random() % most_us * 1us); }

/// Eager or fetched, one chunk, and more chunks than a window.
std::array<std::size_t, 3> route_sizes(const Job& job) {
  return {8, job.config.chunk_bytes, 5 * job.config.chunk_bytes};
}

/// Each try is more patient, since a large message starts anew.
std::chrono::microseconds patience_of(int tries, std::mt19937& random) {
  return random() % 50 * (1 << std::min(tries, 20)) * 1us;
}

}  // namespace

TEST_CASE("a receive that is polled with a timeout gets every message once, in order", "[two]") {
  const Job job({.eager_bytes = 256, .chunk_bytes = 2048, .window_chunks = 2});
  for (const std::size_t bytes : route_sizes(job)) {
    const int count = 100;
    on_threads(2, [&](int thread) {
      std::mt19937 random(2 * job.rank + thread);
      Bytes data(bytes);
      for (int i = 0; i < count && thread == 0; ++i) {
        dawdle(random, 400);
        ensure(!failure(job.world.send(pattern(bytes, i), job.right)), "every send succeeds");
      }
      for (int i = 0, tries = 1; i < count && thread == 1;) {
        const auto timeout = patience_of(tries, random);
        const auto error = failure(job.world.recv(data, i % 2 == 0 ? job.left : any_source, {.timeout = timeout}));
        ensure(error ? error == Errc::timeout : is_pattern(data, bytes, i), "the next message, or a timeout");
        i += error ? 0 : 1;
        tries = error ? tries + 1 : 1;
      }
    });
  }
  job.flush(job.world);
  expect_failure(Errc::timeout, job.world.recv_message(any_source, {.timeout = 1ms}));
}

TEST_CASE("a send that is tried again after a timeout is delivered once, and its receiver sees no error", "[two]") {
  const Job job({.eager_bytes = 256, .credit_bytes = 0, .chunk_bytes = 2048, .window_chunks = 2});
  for (const std::size_t bytes : route_sizes(job)) {
    const int count = 100;
    on_threads(2, [&](int thread) {
      std::mt19937 random(2 * job.rank + thread);
      for (int i = 0, tries = 1; i < count && thread == 0;) {
        const auto timeout = patience_of(tries, random);
        const auto error = failure(job.world.send(pattern(bytes, i), job.right, {.timeout = timeout}));
        ensure(!error || error == Errc::timeout, "the only error is a timeout");
        i += error ? 0 : 1;
        tries = error ? tries + 1 : 1;
      }
      // Two are posted at a time, so that one could overtake the other.
      for (int i = 0; i < count && thread == 1; i += 2) {
        dawdle(random, 600);
        const auto first = job.world.recv_message(job.left);
        const auto second = job.world.recv_message(job.left);
        ensure(is_pattern(first.get().data, bytes, i) && is_pattern(second.get().data, bytes, i + 1), "each once");
      }
    });
  }
  job.flush(job.world);
  expect_failure(Errc::timeout, job.world.recv_message(any_source, {.timeout = 1ms}));
}

TEST_CASE("a collective that a rank has given up fails on the rank that comes later", "[two]") {
  const Log log;
  const Job job;
  for (int round = 0; round < 20; ++round) {
    const Comm comm = job.world.channel(std::to_string(round));
    const bool late = job.rank == round % job.size;
    if (!late) expect_failure(Errc::timeout, comm.barrier({.timeout = 1ms}));
    job.meet();
    if (late) expect_failure(Errc::timeout, comm.barrier());
  }
}

TEST_CASE("the message timeout ends sends and named receives, but no listener", "[two]") {
  const Job job({.message_timeout = 30ms});
  const Comm comm = job.world.channel("letters");
  const auto listening = comm.recv_message(any_source, {.tag = 1});
  const auto patient = comm.recv_message(job.left, {.tag = 2, .timeout = towline::no_timeout});
  expect_failure(Errc::timeout, comm.recv_message(job.left, {.tag = 3}), {"tag 3", "timed out after"});
  expect_failure(Errc::timeout, comm.send(pattern(job.large, 0), job.right, {.tag = 4}));
  REQUIRE((listening.cancel() && patient.cancel()));
}

TEST_CASE("ranks that each receive first get one report with both calls", "[two]") {
  const Log log;
  const Job job({.report_after = 100ms});
  const Comm comm = job.world.channel("knot");
  const Comm quiet = job.world.channel("quiet");
  const auto listeners = {quiet.recv_message(any_source),
                          quiet.recv_message(job.left, {.timeout = towline::no_timeout})};
  job.meet();
  const auto stuck = comm.recv_message(job.left, {.tag = 100 + job.rank});
  REQUIRE(eventually(
      [&] { return log.count("tag " + std::to_string(100 + job.rank) + ") on channel \"world/knot\" has") > 0; }));
  std::this_thread::sleep_for(250ms);
  REQUIRE(log.count("world/knot\" has waited") == 1);
  REQUIRE(log.count("world/quiet") == 0);
  job.meet();
  REQUIRE(stuck.cancel());

  // This time the other rank's call is sure to be there, and has been reported already.
  const auto asker = job.rank == 0 ? Future<Message>() : comm.recv_message(0, {.tag = 7});
  if (job.rank != 0) REQUIRE(eventually([&] { return log.count("tag 7) on channel \"world/knot\" has") > 0; }));
  job.meet();
  if (job.rank == 0) {
    expect_failure(Errc::timeout, comm.recv_message(1, {.tag = 8, .timeout = 1s}),
                   {"from rank 1, tag 8", "never submitted a matching send", "from rank 0, tag 7"});
  }
  job.meet();
  if (job.rank != 0) asker.cancel();
  for (const auto& listener : listeners) listener.cancel();
}

TEST_CASE("messages can be received after shutdown, and those that nobody took are counted once", "[two]") {
  const Log log;
  {
    Job job({.eager_bytes = 64, .credit_bytes = 1 << 20, .abort_after = 1s});
    const int count = job.config.credit_bytes < 1 << 20 ? 1 : 10;
    const Comm comm = job.world.channel("letters");
    const Comm unread = job.world.channel("unread");
    for (int i = 0; i < count; ++i) comm.send(pattern(8, i), job.right).get();
    if (count > 1) when_all(unread.send(Bytes(), job.right), unread.send(Bytes(), job.right)).get();
    job.meet();
    job.runtime.shutdown();
    std::this_thread::sleep_for(1300ms);  // No peer counts as frozen any more.
    for (int i = 0; i < count; ++i) REQUIRE(is_pattern(comm.recv_message(job.left).get().data, 8, i));
    expect_failure(Errc::shutdown, comm.recv_message(any_source));
    expect_failure(Errc::shutdown, comm.send(Bytes(), job.right));
    REQUIRE(log.entries().empty());
    if (count == 1) return;
  }
  REQUIRE(log.entries().size() == 1);
  REQUIRE(log.count("2 messages were sent to this rank and never received: 2 on channel \"world/unread\"") == 1);
}

TEST_CASE("a failed channel gives back the credit of the messages that it holds", "[two][defaults]") {
  const Log log;
  const Job job({.eager_bytes = 1024, .credit_bytes = 16 << 10});
  const Comm doomed = job.world.channel("doomed");
  for (int i = 0; i < 12; ++i) doomed.send(pattern(1024, i), job.right).get();
  job.meet();
  expect_failure(Errc::mismatch, doomed.barrier({.tag = job.rank}));
  job.flush(job.world);
  job.meet();
  job.meet();
  // These end with no receive only if they are eager.
  for (int i = 0; i < 6; ++i) REQUIRE(!failure(job.world.send(pattern(1024, i), job.right)));
  job.meet();
  for (int i = 0; i < 6; ++i) REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 1024, i));
  for (int i = 0; i < 12; ++i) REQUIRE(is_pattern(doomed.recv_message(job.left).get().data, 1024, i));
}
