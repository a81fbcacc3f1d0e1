// A collective waits for its channel's earlier messages on its buffers, if either of the two writes there.

#include "api/job.hpp"
#include "api/summand.hpp"

namespace {

/// Gives a collective that every rank has submitted the time to start, which it must not.
void require_held_back(const Job& job, const Future<void>& collective) {
  job.meet();
  REQUIRE_FALSE(collective.wait_for(10ms));
  job.meet();
}

}  // namespace

TEST_CASE("an all-reduce includes the message that was still to be received into its buffer") {
  const Job job;
  for (const std::size_t bytes : {std::size_t{8}, job.large}) {
    CAPTURE(bytes);
    Summand summand(bytes);
    job.world.recv(summand.data, job.left);
    const auto summed = job.world.all_reduce(summand.data, Op::sum);
    require_held_back(job, summed);
    job.world.send(Bytes(bytes, std::byte{3}), job.right);
    REQUIRE(!failure(summed));
    REQUIRE(summand.holds(3 * job.size));
  }
}

TEST_CASE("a collective that only reads a buffer waits for a receive into it") {
  const Job job;
  int value = -1;
  std::vector<int> gathered(job.size);
  job.world.recv(one(value), any_source);
  const auto done = job.world.all_gather(one(value), gathered);
  require_held_back(job, done);
  job.world.send(std::vector{5}, job.right);
  REQUIRE(!failure(done));
  REQUIRE(gathered == std::vector(job.size, 5));
}

TEST_CASE("a large send delivers what its buffer held before the collective that writes it") {
  const Job job;
  Summand summand(job.large), copy(job.large);
  copy.reuse();
  job.world.send(summand.data, job.right);
  const auto summed = job.world.all_reduce(summand.data, Op::sum);
  require_held_back(job, summed);
  REQUIRE(!failure(when_all(summed, job.world.recv(copy.data, job.left))));
  REQUIRE(copy.holds(1));
  REQUIRE(summand.holds(job.size));
}

TEST_CASE("a collective waits for every message on a part of its buffer, and for none beside it") {
  const Job job;
  constexpr int parts = 4;
  const int last = GENERATE(0, 1, 2, 3);
  CAPTURE(last);
  Bytes data((parts + 2) * job.large, std::byte{1});
  const auto part = [&](int index) { return std::span(data).subspan((index + 1) * job.large, job.large); };
  const auto is_received = [](int index) { return index % 2 == 0; };
  const auto answer = [&](int index) {
    if (is_received(index)) {
      job.world.send(Bytes(job.large, std::byte{3}), job.right, {.tag = index}).get();
    } else {
      REQUIRE(same_bytes(job.world.recv_message(job.left, {.tag = index}).get().data, Bytes(job.large, std::byte{1})));
    }
  };

  const auto below = job.world.recv(part(-1), job.left, {.tag = 100});
  const auto above = job.world.recv(part(parts), job.left, {.tag = 100});
  for (int index = 0; index < parts; ++index) {
    if (is_received(index)) {
      job.world.recv(part(index), job.left, {.tag = index});
    } else {
      job.world.send(part(index), job.right, {.tag = index});
    }
  }
  const auto summed = job.world.all_reduce(std::span(data).subspan(job.large, parts * job.large), Op::sum);
  for (int index = 0; index < parts; ++index) {
    if (index != last) answer(index);
  }
  require_held_back(job, summed);
  answer(last);
  REQUIRE(!failure(summed));
  for (int index = 0; index < parts; ++index) {
    const auto sum = static_cast<std::byte>((is_received(index) ? 3 : 1) * job.size);
    REQUIRE(same_bytes(part(index), Bytes(job.large, sum)));
  }
  REQUIRE((below.cancel() && above.cancel()));
}

TEST_CASE("a collective that only reads a buffer does not wait for a send from it") {
  const Job job;
  Summand sent_data(job.large), other(job.large), gathered(job.large * job.size);
  const auto sent = job.world.send(sent_data.data, job.right);
  REQUIRE(!failure(job.world.all_gather(sent_data.data, gathered.data)));
  REQUIRE(!failure(job.world.broadcast(job.rank == 0 ? sent_data.data : other.data, 0)));
  REQUIRE(!failure(job.world.reduce(job.rank == 0 ? other.data : sent_data.data, Op::sum, 0)));
  REQUIRE_FALSE(sent.ready());
  job.meet();
  REQUIRE(!failure(when_all(sent, job.world.recv(other.data, job.left))));
  REQUIRE(other.holds(1));
}

TEST_CASE("a collective does not wait for ever for a receive that was cancelled") {
  const Log log;
  const Job job;
  int value = 1;
  const auto received = job.rank == 0 ? job.world.recv(one(value), job.left) : Future<Status>();
  const auto summed = job.world.all_reduce(one(value), Op::sum);
  require_held_back(job, summed);
  if (job.rank == 0) REQUIRE(received.cancel());
  const auto error = failure(summed);
  REQUIRE((error ? error == Errc::cancelled : value == job.size));
}
