// Reports that show what lies beside a wait, and errors that would otherwise go unseen.

#include <array>

#include "api/job.hpp"

TEST_CASE("a receive's report lists the nearest held messages first, within a bound", "[two]") {
  const Job job;
  const Comm halo = job.world.channel("halo");
  for (const int tag : {100, 7, 7, 30, 200, 300}) halo.send(std::array{1, 2}, job.right, {.tag = tag});
  job.flush(job.world);
  const std::string from = " from world rank " + std::to_string(job.left);
  const std::string report = expect_failure(Errc::timeout, halo.recv_message(job.left, {.tag = 8, .timeout = 20ms}),
                                            {"holds 2 messages" + from + " with tag 7, the first of 8 bytes"});
  REQUIRE(report.find("tag 7") < report.find("tag 30"));
  REQUIRE(report.find("tag 30") < report.find("tag 100"));
  REQUIRE(contains(report, "tag 200"));
  REQUIRE_FALSE(contains(report, "tag 300"));
  job.meet();
  halo.close();
}

TEST_CASE("a receive's report names a misspelt channel, which stays text", "[two]") {
  const Log log;
  const Job job;
  job.world.channel("something else").send(std::array{1}, job.right);
  job.world.channel("layer\x1b 3" + std::to_string(job.rank)).send(std::array{1}, job.right);
  job.flush(job.world);
  const std::string misspelt = "on channel \"world/layer\\x1b 3" + std::to_string(job.left) + "\"";
  const std::string report =
      expect_failure(Errc::timeout, job.world.channel("layer 3").recv_message(any_source, {.timeout = 20ms}),
                     {misspelt, "something else"});
  REQUIRE(report.find(misspelt) < report.find("something else"));
}

TEST_CASE("ranks that give one subgroup different lists see both lists", "[two]") {
  const Log log;
  const Job job;
  job.require_usable(job.world);
  if (job.rank >= 2) return;
  const Comm pair = job.world.subgroup({job.rank, 1 - job.rank}, "pair");
  const auto late = pair.barrier({.timeout = job.rank == 0 ? 1s : 60s});
  if (job.rank == 0) {
    expect_failure(Errc::timeout, late,
                   {"\"world/pair\" of world ranks 1, 0", job.size > 2 ? "has world ranks 0-1" : "has all the ranks"});
    job.world.send(std::array{0}, 1);
  } else {
    job.world.recv_message(0, {.timeout = towline::no_timeout}).get();
    pair.abort("enough");
    REQUIRE(failure(late) == Errc::aborted);
  }
}

TEST_CASE("an error that nobody reads is logged once, and only so many are") {
  const Log log;
  const Job job;
  const auto overdue = [&](int tag) { return job.world.recv_message(any_source, {.tag = tag, .timeout = 1ms}); };
  REQUIRE(failure(overdue(1)) == Errc::timeout);
  REQUIRE(failure(when_all(overdue(2), overdue(3))) == Errc::timeout);
  REQUIRE(failure(job.world.recv_message(any_source, {.follows = overdue(4)})) == Errc::timeout);
  REQUIRE(job.world.recv_message(any_source).cancel());

  overdue(5).then([](const Message&) {}).wait();
  REQUIRE(eventually([&] { return log.count("nobody read this error: recv_message(from any rank, tag 5)") == 1; }));
  towline::when_all().then([] { throw std::runtime_error("the disk\nis full"); });
  REQUIRE(eventually([&] { return log.count("nobody read this error: \"the disk\\x0ais full\"") == 1; }));
  REQUIRE(log.entries().size() == 2);

  for (int tag = 10; tag < 30; ++tag) overdue(tag).wait();
  REQUIRE(eventually([&] { return log.count("more errors are not being read") == 1; }));
  REQUIRE(log.count("nobody read") == 5);
}
