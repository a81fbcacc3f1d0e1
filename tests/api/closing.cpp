// Comm::abort and Comm::close.

#include <array>
#include <random>
#include <thread>

#include "api/job.hpp"

TEST_CASE("abort fails a channel on all its ranks, with the reason and the rank", "[sweep]") {
  const Log log;
  const Job job;
  const Comm comm = job.world.channel("step");
  const int culprit = job.size - 1;
  std::vector<float> data(job.large);
  std::vector<Future<void>> pending{comm.recv_message(any_source),
                                    comm.send(pattern(job.large, 0), job.right, {.tag = 1})};
  if (job.rank != culprit) pending.push_back(comm.all_reduce(data, Op::sum));
  job.meet();
  if (job.rank == culprit) {
    comm.abort("loss is NaN\n\x1b[0m");
    pending.insert(pending.end(), {comm.send(Bytes(), job.right), comm.barrier()});
  }
  for (const auto& future : pending) {
    expect_failure(Errc::aborted, future,
                   {"world/step", "rank " + std::to_string(culprit), R"(loss is NaN\x0a\x1b[0m)"});
  }
  expect_failure(Errc::aborted, comm.recv_message(job.left));
  job.require_usable(job.world);
}

TEST_CASE("an abort that races with a collective fails it on all ranks or on none", "[two][sweep]") {
  const Log log;
  const Job job;
  std::mt19937 random(job.rank);
  for (int round = 0; round < 60; ++round) {
    const Comm comm = job.world.channel(std::to_string(round));
    std::vector<int> ones(round % 3 == 0 ? 5000 : 1, 1);
    const auto reduced = comm.all_reduce(ones, Op::sum);
    if (job.rank == round % job.size) {
      if (round % 2 == 0) reduced.wait_for(random() % 200 * 1us);
      comm.abort("enough");
      comm.close();
    }
    const auto error = failure(reduced);
    REQUIRE((error ? error == Errc::aborted : ones.back() == job.size));
    int failures = error ? 1 : 0;
    job.world.all_reduce(one(failures), Op::sum).get();
    REQUIRE(failures % job.size == 0);
  }
}

TEST_CASE("close finishes what this rank began, and fails what needs more of it", "[two][sweep]") {
  const Log log;
  const Job job;
  const Comm comm = job.world.channel("request");
  int ranks = 1;
  if (job.rank == 0) {
    const auto listening = comm.recv_message(any_source);
    const auto sent = comm.send(pattern(job.large, 1), 1);
    const auto reduced = comm.all_reduce(one(ranks), Op::sum);
    comm.close();
    comm.close();
    expect_failure(Errc::closed, listening, {"world/request"});
    expect_failure(Errc::closed, comm.barrier());
    expect_failure(Errc::closed, job.world.channel("request").send(Bytes(), 1));
    job.meet();
    when_all(sent, reduced).get();
    job.meet();
  } else {
    const auto unheard = comm.send(pattern(job.large, 2), 0, {.tag = 1});
    job.meet();
    expect_failure(Errc::closed, unheard, {"needs rank 0, which has closed the channel"});
    expect_failure(Errc::closed, comm.recv_message(0, {.tag = 1}), {"rank 0"});
    expect_failure(Errc::closed, comm.send(Bytes(), 0), {"rank 0"});
    if (job.rank == 1) REQUIRE(is_pattern(comm.recv_message(0).get().data, job.large, 1));
    comm.all_reduce(one(ranks), Op::sum).get();
    job.meet();
    expect_failure(Errc::closed, comm.barrier(), {"rank 0"});
  }
  REQUIRE(ranks == job.size);
  job.require_usable(comm.channel("a child lives on"));
}

TEST_CASE("closed channels do not count against the limit, and their messages are dropped") {
  const Log log;
  {
    const Job job({.max_channels = 4});
    for (int round = 0; round < 300; ++round) {
      const Comm comm = job.world.channel(std::to_string(round));
      int ranks = 1;
      const auto unheard = comm.send(Bytes(), job.right);
      const auto reduced = comm.all_reduce(one(ranks), Op::sum);
      comm.close();
      reduced.get();
      REQUIRE(failure(unheard).value_or(Errc::closed) == Errc::closed);
      REQUIRE(ranks == job.size);
    }
    expect_failure(Errc::closed, job.world.channel("0").barrier());
  }
  REQUIRE(log.entries().empty());
}

TEST_CASE("threads may submit on a channel while another closes it and all drop their handles") {
  const Job job;
  for (int round = 0; round < 100; ++round) {
    std::array<Future<void>, 3> futures;
    on_threads(4, [&](int thread) {
      const Comm comm = job.world.subgroup({job.rank}, std::to_string(round));
      if (thread == 3) {
        comm.close();
      } else {
        futures.at(thread) = comm.recv_message(0);
      }
    });
    for (const auto& future : futures) REQUIRE(failure(future) == Errc::closed);
  }
}

TEST_CASE("a long path or reason in another script is cut between its characters") {
  const Log log;
  const Job job;
  std::string name;
  while (name.size() < 1020) name += "語";
  for (const char* shift : {"", "a", "ab"}) {
    const Comm comm = job.world.channel(name).channel(name + shift);
    REQUIRE(comm.name().starts_with("..."));
    comm.abort(std::string(shift).append(name).append(name));
    REQUIRE_FALSE(contains(expect_failure(Errc::aborted, comm.barrier()), "\\x"));
  }
}
