// What shutdown does to the operations of this rank and of the others.

#include <array>
#include <thread>

#include "api/job.hpp"

TEST_CASE("a send is delivered though its future, its container and its runtime are gone", "[two]") {
  const Log log;
  Job job;
  const std::size_t bytes = 4 * job.config.chunk_bytes;
  if (job.rank == 0) {
    job.world.send(pattern(bytes, 1), 1);
    job.world.send(pattern(8, 2), 1);
    job.runtime.shutdown();
    REQUIRE(job.runtime.counters().succeeded == 2);
    return;
  }
  // That this fails shows that rank 0 has left.
  expect_failure(Errc::peer_left, job.world.recv_message(0, {.tag = 1}), {"rank 0"});
  if (job.rank != 1) return;
  std::this_thread::sleep_for(100ms);
  REQUIRE(is_pattern(job.world.recv_message(0).get().data, bytes, 1));
  REQUIRE(is_pattern(job.world.recv_message(any_source).get().data, 8, 2));
  expect_failure(Errc::peer_left, job.world.recv_message(0), {"rank 0"});
}

TEST_CASE("shutdown wakes a thread that is blocked in a receive") {
  Job job;
  std::optional<Errc> error;
  on_threads(2, [&](int thread) {
    if (thread == 0) {
      error = failure(job.world.recv_message(any_source));
    } else {
      ensure(eventually([&] { return job.runtime.pending().size() == 1; }), "the receive is pending");
      job.runtime.shutdown();
    }
  });
  REQUIRE(error == Errc::shutdown);
}

TEST_CASE("what needs a rank that has left fails, and the rest goes on", "[three][sweep]") {
  const Log log;
  Job job;
  const int leaver = job.size - 1;
  if (job.rank == leaver) {
    job.meet();
    job.runtime.shutdown();
    expect_failure(Errc::shutdown, job.world.barrier());
    return;
  }
  const Bytes data(job.large);
  const std::string culprit = "rank " + std::to_string(leaver);
  const auto listening = job.world.recv_message(any_source);
  const auto before = std::array<Future<void>, 3>{job.world.send(data, leaver), job.world.recv_message(leaver),
                                                  job.world.channel("before").barrier()};
  job.meet();
  for (const auto& future : before) expect_failure(Errc::peer_left, future, {culprit});
  expect_failure(Errc::peer_left, job.world.send(pattern(1, 0), leaver), {culprit});
  expect_failure(Errc::peer_left, job.world.send(data, leaver), {culprit});
  int value = 0;
  expect_failure(Errc::peer_left, job.world.channel("after").broadcast(one(value), 0), {culprit});

  std::vector<int> stayers(leaver);
  for (int rank = 0; rank < leaver; ++rank) stayers[rank] = rank;
  job.world.subgroup(stayers, "stayers").barrier().get();
  job.world.send(pattern(8, 0), (job.rank + 1) % leaver);
  REQUIRE(is_pattern(listening.get().data, 8, 0));
}

TEST_CASE("shutdown ends sends that no rank will receive") {
  Job job;
  const auto sent = job.world.send(pattern(job.large, 0), job.right);
  job.runtime.shutdown();
  REQUIRE(sent.ready());
  const auto error = failure(sent);
  REQUIRE((error == Errc::peer_left || (job.size == 1 && error == Errc::shutdown)));
}
