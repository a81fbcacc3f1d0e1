// A caller that waits runs the engine, and nothing may show that.

#include <cfenv>
#include <limits>
#include <set>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <towline/mpi.hpp>

#include "job.hpp"

namespace {

/// Rounds up, and where it can, flushes to zero, for as long as it lives.
struct OddFloatModes {
  OddFloatModes() {
    std::fegetenv(&usual);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  }
  ~OddFloatModes() { std::fesetenv(&usual); }

  std::fenv_t usual{};
};

/// Leaves the engine with the callers, as a loop of small operations does.
void get_going(const Job& job) {
  for (int round = 0; round < 20; ++round) job.meet();
}

}  // namespace

TEST_CASE("a waiter's floating-point modes change no bit of a sum, and stay its own", "[two]") {
  const Job job;
  constexpr float tiny = std::numeric_limits<float>::denorm_min();
  const float tiny_sum = tiny * static_cast<float>(job.size);
  for (const std::size_t count : {2, 50'000}) {
    for (int round = 0; round < 50; ++round) {
      std::vector<float> data(count, job.rank == 0 ? 1.0F : 0x1p-30F);
      data.back() = tiny;
      {
        const OddFloatModes modes;
        job.world.all_reduce(data, Op::sum).get();
        const volatile float one = 1;
        const volatile float rounded_up = one + 0x1p-30F;
        REQUIRE(rounded_up > 1);
      }
      REQUIRE(data.front() == 1.0F);
      REQUIRE(data.back() == tiny_sum);
    }
  }
}

TEST_CASE("a waiter runs neither continuations nor the program's MPI calls", "[mpi]") {
  const Job job;
  std::set<std::thread::id> mpi_threads;
  for (int round = 0; round < 200; ++round) {
    const Future<std::thread::id> continued = job.world.barrier().then([] { return std::this_thread::get_id(); });
    job.meet();
    const Future<void> called = towline::mpi::submit(job.world, [&](MPI_Request* /*request*/) {
      mpi_threads.insert(std::this_thread::get_id());
      return MPI_SUCCESS;
    });
    job.meet();
    called.get();
    REQUIRE(continued.get() != std::this_thread::get_id());
  }
  CHECK(mpi_threads.size() == 1);
  CHECK(!mpi_threads.contains(std::this_thread::get_id()));
}

TEST_CASE("what a waiter leaves pending goes on, and times out, with no thread in the library") {
  const Job job;
  for (int round = 0; round < 10; ++round) {
    get_going(job);
    const Bytes out = pattern(4 * job.large, job.rank + round);
    Bytes in(out.size());
    const Future<void> moved = when_all(job.world.send(out, job.right), job.world.recv(in, job.left));
    const Future<void> unmatched = job.world.recv_message(job.left, {.tag = 1, .timeout = 5ms});
    job.meet();
    REQUIRE(eventually([&] { return moved.ready() && unmatched.ready(); }));
    moved.get();
    REQUIRE(in == pattern(out.size(), job.left + round));
    REQUIRE(failure(unmatched) == Errc::timeout);
  }
}

TEST_CASE("a wait with a limit returns while the engine still has work", "[two]") {
  const Job job;
  std::vector<std::int32_t> data(8 * job.large / 4, 1);
  get_going(job);
  const Future<void> sum = job.world.all_reduce(data, Op::sum);
  const Future<void> never = job.world.recv_message(job.left, {.tag = 1});
  while (!sum.ready()) REQUIRE(!never.wait_for(10us));
  CHECK(never.cancel());
  CHECK(data == std::vector(data.size(), job.size));
}

TEST_CASE("a runtime may end under a thread that waits for one of its futures") {
  for (int round = 0; round < 10; ++round) {
    std::optional<Job> job(std::in_place);
    const Future<void> listener = job->world.recv_message(any_source, {.tag = 1});
    std::optional<Errc> outcome;
    {
      const std::jthread waiter([&] {
        while (!listener.wait_for(50us)) continue;
        outcome = failure(listener);
      });
      job.reset();
    }
    REQUIRE(outcome == Errc::shutdown);
  }
}
