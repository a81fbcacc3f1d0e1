// Starting runtimes, and living beside the program's own MPI.

#include <array>
#include <thread>

#include <towline/mpi.hpp>

#include "api/job.hpp"

using towline::Runtime;

TEST_CASE("a second runtime starts afresh, after the first or beside it") {
  Job first;
  first.world.send(pattern(1, 0), first.right);
  first.meet();
  {
    const Job beside;
    beside.world.send(pattern(2, 0), beside.right);
    REQUIRE(beside.world.recv_message(any_source).get().data.size() == 2);
  }
  first.require_usable(first.world);
  Runtime moved(std::move(first.runtime));
  on_threads(3, [&](int /*thread*/) { moved.shutdown(); });
  REQUIRE(moved.pending().empty());

  const Job after;
  REQUIRE(after.runtime.counters().submitted == 0);
  after.world.send(pattern(3, 0), after.right);
  REQUIRE(after.world.recv_message(any_source).get().data.size() == 3);
  expect_failure(Errc::shutdown, first.world.channel("late").recv_message(any_source));
}

TEST_CASE("a runtime starts on the program's communicator, which the program may then free") {
  const Job job;
  MPI_Comm half = MPI_COMM_NULL;
  REQUIRE(MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, -job.rank, &half) == MPI_SUCCESS);
  const Runtime runtime = towline::mpi::start(half, {.max_channels = 5});
  REQUIRE(MPI_Comm_free(&half) == MPI_SUCCESS);
  REQUIRE(runtime.config().max_channels == 5);

  std::vector<int> expected;
  for (int rank = job.size - 1; rank >= 0; --rank) {
    if (rank % 2 == job.rank % 2) expected.push_back(rank);
  }
  std::vector<int> members(runtime.world().size());
  runtime.world().all_gather(one(job.rank), members).get();
  REQUIRE(members == expected);
  expect_error(Errc::invalid_argument, [] { return towline::mpi::start(MPI_COMM_NULL); }, {"MPI_COMM_NULL"});
}

TEST_CASE("a runtime refuses an intercommunicator", "[two]") {
  const Job job;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  REQUIRE(MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, job.rank, &half) == MPI_SUCCESS);
  REQUIRE(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - job.rank % 2, 0, &between) == MPI_SUCCESS);
  expect_error(Errc::invalid_argument, [&] { return towline::mpi::start(between); }, {"intercommunicator"});
  REQUIRE(MPI_Comm_free(&between) == MPI_SUCCESS);
  REQUIRE(MPI_Comm_free(&half) == MPI_SUCCESS);
}

TEST_CASE("the program's own MPI calls and Towline's traffic never meet") {
  const Job job;
  int got = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  REQUIRE(MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request) == MPI_SUCCESS);
  const auto listening = job.world.recv_message(any_source, {.tag = 0});
  job.require_usable(job.world);
  REQUIRE(MPI_Send(&job.rank, 1, MPI_INT, job.right, 0, MPI_COMM_WORLD) == MPI_SUCCESS);
  REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  REQUIRE(got == job.left);
  REQUIRE(listening.cancel());
}

TEST_CASE("calls to MPI run in the order of submission, and reach ranks that use plain MPI", "[mpi]") {
  constexpr int count = 40;
  const Job job;
  std::array<int, count> sums{};
  std::vector<Future<void>> futures;
  std::vector<MPI_Request> requests;
  for (int i = 0; i < count; ++i) {
    sums.at(i) = i;
    const auto call = [&sums, i](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, &sums.at(i), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, request);
    };
    if (job.rank == 1) {
      REQUIRE(call(&requests.emplace_back()) == MPI_SUCCESS);
    } else {
      futures.push_back(towline::mpi::submit(job.world.channel(std::to_string(i % 3)), call));
    }
  }
  REQUIRE(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE) == MPI_SUCCESS);
  when_all(futures).get();
  for (int i = 0; i < count; ++i) REQUIRE(sums.at(i) == i * job.size);
}

TEST_CASE("a call to MPI that fails or throws fails only its own future", "[mpi]") {
  using towline::mpi::submit;
  const Job job;
  expect_failure(Errc::mpi, submit(job.world, [](MPI_Request*) { return MPI_ERR_COUNT; }), {"MPI_ERR_COUNT"});
  REQUIRE_THROWS_AS(submit(job.world, [](MPI_Request*) -> int { throw std::out_of_range("mine"); }).get(),
                    std::out_of_range);
  REQUIRE_FALSE(failure(submit(job.world, [](MPI_Request*) { return MPI_SUCCESS; })));
  expect_error(Errc::invalid_argument, [&] { submit(job.world, nullptr); }, {"empty"});
  job.require_usable(job.world);
}
