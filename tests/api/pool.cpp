// The threads that run continuations and destructors, and their races with completion.

#include <array>
#include <atomic>
#include <latch>
#include <random>
#include <thread>

#include <towline/mpi.hpp>

#include "api/gate.hpp"

namespace {

std::thread::id progress_thread(const Job& job) {
  std::thread::id id;
  towline::mpi::submit(job.world, [&](MPI_Request* request) {
    id = std::this_thread::get_id();
    return MPI_Ibarrier(MPI_COMM_SELF, request);
  }).get();
  return id;
}

/// An object that tells on which thread its last owner let go of it.
std::shared_ptr<int> witness(std::atomic<std::thread::id>& released_on) {
  return {new int(7), [&released_on](const int* value) {
            delete value;
            released_on = std::this_thread::get_id();
          }};
}

struct WitnessedBytes : Bytes {
  std::shared_ptr<int> witness;
};

}  // namespace

TEST_CASE("continuations that all block until the last has started make the pool grow") {
  constexpr int count = 24;
  const Job job;
  const Future<void> start = job.world.barrier();
  const Gate gate(job);
  std::atomic<int> started = 0;
  std::latch latch(count);
  std::vector<Future<void>> futures;
  for (int i = 0; i < count; ++i) {
    // The library can see that a thread waits for a future, but not that it waits for a latch.
    futures.push_back(start.then([&] { latch.arrive_and_wait(); }));
    futures.push_back(start.then([&] {
      if (++started == count) gate.open();
      gate.future().wait();
    }));
  }
  REQUIRE(when_all(futures).wait_for(patience));
}

TEST_CASE("a continuation may submit, and wait for another continuation") {
  const Job job;
  const std::function<int(int)> descend = [&](int depth) {
    if (depth == 0) return 0;
    int ranks = 1;
    return job.world.all_reduce(one(ranks), Op::sum).then([&] { return ranks + descend(depth - 1); }).get();
  };
  REQUIRE(descend(12) == 12 * job.size);
}

TEST_CASE("a long chain of continuations needs no deep stack", "[long]") {
  constexpr int links = 100'000;
  const Job job;
  const Gate gate(job);
  Future<int> chain = gate.future().then([](const Message&) { return 0; });
  Future<void> nested = gate.future();
  for (int i = 0; i < links; ++i) {
    chain = chain.then([](int count) { return count + 1; });
    nested = when_all(nested);
  }
  gate.open();
  REQUIRE(chain.get() == links);
  REQUIRE(nested.wait_for(patience));
}

TEST_CASE("no waiter or continuation is lost when it races with completion") {
  constexpr int rounds = 400;
  const Job job;
  std::atomic<int> ran = 0;
  on_threads(4, [&](int thread) {
    std::mt19937 random(thread);
    for (int round = 0; round < rounds; ++round) {
      const Gate gate(job);
      gate.open();
      for (auto spins = random() % 2000; spins > 0 && !gate.future().ready();) --spins;
      const auto continued = gate.future().then([&](const Message&) { ++ran; });
      // An untimed wait, since a timed one would recover from a lost wake-up.
      gate.future().wait();
      continued.wait();
    }
  });
  REQUIRE(ran == 4 * rounds);
}

TEST_CASE("a continuation that is attached in the instant of completion runs", "[long]") {
  constexpr int count = 20'000;
  const Job job;
  std::vector<Future<Message>> futures(count);
  for (auto& future : futures) future = job.world.recv_message(any_source);
  // Cancelling completes a future on the caller's thread, so another can aim at that moment. Neither waits for the
  // other, which would be slow on a shared core.
  std::atomic<int> current = 0;
  std::vector<Future<void>> continued;
  on_threads(2, [&](int thread) {
    for (; thread == 0 && current < count; ++current) futures[current].cancel();
    for (int last = -1, i = 0; (i = current) < count;) {
      if (std::exchange(last, i) == i) continue;
      for (int spins = i % 64; spins > 0 && !futures[i].ready();) --spins;
      continued.push_back(futures[i].on_ready([](const Future<Message>&) {}));
    }
  });
  REQUIRE(when_all(continued).wait_for(patience));
}

TEST_CASE("user code and destructors run neither on the progress thread nor before the future is ready", "[mpi]") {
  const Job job;
  const std::thread::id progress = progress_thread(job);
  REQUIRE(progress != std::this_thread::get_id());
  std::array<std::atomic<std::thread::id>, 6> threads{};
  const auto held = [&](std::size_t i) { return threads[i] == std::thread::id(); };

  // Every future is dropped, so the library is the last owner.
  int got = 0;
  job.world.send(WitnessedBytes{pattern(job.large, 0), witness(threads[0])}, job.right);
  job.world.recv(one(got), job.left, {.tag = 1, .keep_alive = witness(threads[1])})
      .then([&, captured = witness(threads[2])](Status) {
        threads[3] = std::this_thread::get_id();
        return witness(threads[4]);
      });
  const auto kept = job.world.recv_message(job.left, {.tag = 2, .keep_alive = witness(threads[5])});
  job.meet();
  for (std::size_t i = 0; i < threads.size(); ++i) REQUIRE(held(i));
  job.meet();

  job.world.send(std::array{1}, job.right, {.tag = 1});
  REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, job.large, 0));
  REQUIRE(kept.cancel());
  for (std::size_t i = 0; i < threads.size(); ++i) {
    CAPTURE(i);
    REQUIRE(eventually([&] { return !held(i); }));
    REQUIRE(threads[i].load() != progress);
  }
}

TEST_CASE("what a call to MPI captured is destroyed off the progress thread", "[mpi]") {
  const Job job;
  const std::thread::id progress = progress_thread(job);
  std::atomic<std::thread::id> released_on{};
  towline::mpi::submit(job.world, [captured = witness(released_on)](MPI_Request* request) {
    return MPI_Ibarrier(MPI_COMM_WORLD, request);
  });
  REQUIRE(eventually([&] { return released_on != std::thread::id(); }));
  REQUIRE(released_on.load() != progress);
  job.meet();
}

TEST_CASE("shutdown waits for continuations, and refuses to be called from one") {
  Job job;
  expect_failure(Errc::invalid_argument, job.world.barrier().then([&] { job.runtime.shutdown(); }), {"continuation"});
  job.require_usable(job.world);
  std::atomic<bool> finished = false;
  job.world.recv_message(any_source).on_ready([&](const Future<Message>&) {
    std::this_thread::sleep_for(30ms);
    finished = true;
  });
  job.runtime.shutdown();
  REQUIRE(finished);
}
