// How long a message waits: a timeout bounds its waiting and not its size, and it never waits for a receive that
// failed.

#include <stdexcept>

#include "api/job.hpp"
#include "api/stall.hpp"
#include "api/summand.hpp"

namespace {

/// The size of a message from rank 0 to rank 1 that takes at least `duration` on this machine, under its present load.
std::size_t bytes_that_take(const Job& job, std::chrono::milliseconds duration) {
  for (std::size_t bytes = 4096;; bytes *= 2) {
    Summand message(bytes);
    job.meet();
    const auto start = std::chrono::steady_clock::now();
    if (job.rank == 0) job.world.send(message.data, 1).get();
    if (job.rank == 1) job.world.recv(message.data, 0).get();
    bool slow = std::chrono::steady_clock::now() - start >= duration;
    job.world.broadcast(one(slow), 1).get();
    if (slow) return bytes;
  }
}

/// Submits again after each timeout, as a pause of the machine may cause one. Returns whether a try succeeded.
bool succeeds_when_polled(const std::function<Future<void>()>& submit) {
  return eventually([&] {
    const auto error = failure(submit());
    ensure(!error || error == Errc::timeout, "the only error is a timeout");
    return !error;
  });
}

/// Requires that every rank's `unmatched` times out while all ranks keep repeating `traffic`.
void require_timeout_despite(const Job& job, const Future<void>& unmatched, const std::function<void()>& traffic) {
  REQUIRE(eventually([&] {
    traffic();
    bool all_ready = unmatched.ready();
    job.meeting.all_reduce(one(all_ready), Op::min).get();
    return all_ready;
  }));
  expect_failure(Errc::timeout, unmatched);
}

}  // namespace

TEST_CASE("a message arrives though it takes longer than the timeout that it is polled with", "[two][defaults]") {
  const Log log;
  const Job job({.eager_bytes = 64, .chunk_bytes = 256, .window_chunks = 1});
  constexpr auto timeout = 50ms;
  const std::size_t bytes = bytes_that_take(job, 3 * timeout);
  for (const int poller : {1, 0}) {
    CAPTURE(bytes, poller);
    Summand message(bytes);
    if (job.rank == 1) message.reuse();
    const towline::Options options{.timeout = job.rank == poller ? towline::Timeout(timeout) : towline::Timeout()};
    job.meet();
    if (job.rank == 0) REQUIRE(succeeds_when_polled([&] { return job.world.send(message.data, 1, options); }));
    if (job.rank == 1) REQUIRE(succeeds_when_polled([&] { return job.world.recv(message.data, 0, options); }));
    REQUIRE(message.holds(1));
  }
}

TEST_CASE("a receive that no message matches times out while its sender streams other messages", "[two]") {
  const Log log;
  const Job job;
  const Comm stream = GENERATE(true, false) ? job.world : job.world.channel("stream");
  const int source = GENERATE(true, false) ? job.left : any_source;
  CAPTURE(stream.name(), source);
  const Bytes out(job.large);
  Bytes in(job.large);
  const auto unmatched = job.world.recv_message(source, {.tag = 1, .timeout = 20ms});
  require_timeout_despite(job, unmatched, [&] {
    const auto sent = stream.send(out, job.right);
    when_all(sent, stream.recv(in, job.left)).get();
  });
}

TEST_CASE("a receive times out while its sender holds the message back", "[two]") {
  const Log log;
  const Job job;
  for (const std::size_t bytes : {std::size_t{8}, job.large}) {
    for (const towline::Timeout timeout : {towline::Timeout(), towline::Timeout(3 * patience)}) {
      CAPTURE(bytes, timeout.value().has_value());
      towline::Promise<void> computed;
      const auto sent =
          job.world.send(pattern(bytes, 1), job.right, {.timeout = timeout, .follows = computed.future()});
      job.meet();
      expect_failure(Errc::timeout, job.world.recv_message(job.left, {.timeout = 5ms}));
      job.meet();
      computed.set_value();
      REQUIRE(is_pattern(job.world.recv_message(job.left, {.timeout = patience}).get().data, bytes, 1));
      REQUIRE(!failure(sent));
    }
  }
}

TEST_CASE("a receive times out while its sender keeps offering a message and withdrawing it", "[two]") {
  const Log log;
  const Job job;
  towline::Promise<void> never;
  const auto unmatched = job.world.recv_message(job.left, {.timeout = 200ms});
  require_timeout_despite(job, unmatched, [&] {
    job.world.send(Bytes(job.large), job.right, {.timeout = 2ms, .follows = never.future()}).wait();
  });
}

TEST_CASE("a receive that no message matches times out while its sender does not answer", "[two][long][runtimes]") {
  const Log log;
  const Job control;
  const Job job;
  std::optional<Stall> stall;
  if (job.rank == 1) stall.emplace(job.world);
  control.meet();
  const auto unmatched = job.rank == 0 ? job.world.recv_message(1, {.timeout = 5ms}) : Future<Message>();
  // A stall ends by itself after `patience`.
  if (job.rank == 0) REQUIRE(unmatched.wait_for(patience / 2));
  control.meet();
  stall.reset();
  if (job.rank == 0) expect_failure(Errc::timeout, unmatched);
  job.require_usable(job.world);
}

TEST_CASE("every large send ends, however many receives have failed before the sends came", "[two]") {
  constexpr int count = 5000;
  const Log log;
  const Job job;
  const Comm comm = job.world.channel("letters");
  Bytes data(job.config.eager_bytes + 1);
  std::vector<Future<void>> ends;
  if (job.rank == 0) {
    towline::Promise<void> head;
    head.set_exception(std::make_exception_ptr(std::runtime_error("no room")));
    for (int tag = 0; tag < count; ++tag) ends.emplace_back(comm.recv(data, 1, {.tag = tag, .follows = head.future()}));
    expect_failure(Errc::aborted, towline::when_all(ends), {"no room"});
  }
  job.meet();
  if (job.rank == 1) {
    for (int tag = 0; tag < count; ++tag) ends.push_back(comm.send(data, 0, {.tag = tag}));
    towline::when_all(ends).wait_for(patience);
    REQUIRE(std::ranges::count_if(ends, &Future<void>::ready) == count);
    REQUIRE(std::ranges::count_if(ends, [](const auto& sent) { return failure(sent) == Errc::aborted; }) == count);
  }
  job.require_usable(job.world);
}
