// Operations that wait for others: on one buffer, and by `follows`.

#include <unistd.h>

#include <array>
#include <numeric>
#include <thread>

#include <towline/mpi.hpp>

#include "api/job.hpp"

using towline::Promise;

namespace {

/// Unlike a function's arguments, the calls in its braces are made in order.
using Steps = std::vector<Future<void>>;

bool all_are(const std::vector<int>& values, int expected) {
  return std::ranges::all_of(values, [&](int value) { return value == expected; });
}

Future<int> sum_after(Comm comm, Promise<void>& ready, int& value) {
  co_await comm.all_reduce(one(value), Op::sum, {.follows = ready.future()});
  co_return value;
}

}  // namespace

TEST_CASE("collectives on one buffer see each other's results", "[sweep]") {
  const Job job;
  const int sum = job.size * (job.size + 1) / 2;
  for (const std::size_t share : {std::size_t{1}, std::size_t{1000}, job.large / 4}) {
    CAPTURE(share);
    std::vector<int> whole(share * job.size, job.rank + 1), part(share), other(whole.size());
    const std::span own = std::span(whole).subspan(share * job.rank, share);
    const std::vector<std::size_t> counts(job.size, share);
    const Comm& world = job.world;
    towline::when_all(Steps{world.reduce_scatter(whole, part, Op::sum), world.all_gather(part, whole),
                            world.reduce_scatter(whole, own, Op::sum), world.all_gather_v(own, whole, counts),
                            world.all_to_all_v(whole, counts, other, counts), world.reduce(other, Op::sum, 0),
                            world.scatter_v(other, counts, part, 0), world.all_reduce(whole, Op::sum),
                            world.broadcast(other, 0)})
        .get();
    REQUIRE(all_are(whole, sum * job.size * job.size));
    REQUIRE(all_are(part, sum * job.size * job.size));
    REQUIRE(all_are(other, sum * job.size * job.size));
  }
}

TEST_CASE("only what conflicts with a pending collective waits for it", "[two]") {
  const Job job;
  Promise<void> go;
  std::vector<int> values(4, 1), gathered(job.size), echo(1);
  const std::span all(values);
  const Comm& world = job.world;
  const Future<void> done = towline::when_all(
      Steps{world.all_reduce(all.subspan(0, 2), Op::sum, {.follows = go.future()}),
            world.all_reduce(all.subspan(2, 1), Op::sum, {.label = "apart"}),
            world.all_gather(all.subspan(1, 1), gathered, {.label = "reads"}),
            world.send(all.subspan(0, 1), job.right, {.tag = 1}), world.recv(echo, job.left, {.tag = 1}),
            world.send(std::vector{-5}, job.right, {.tag = 2}), world.recv(all.subspan(1, 1), job.left, {.tag = 2})});
  world.send(all.subspan(3, 1), job.right, {.tag = 3});
  REQUIRE(world.recv_message(job.left, {.tag = 3}).wait_for(patience));
  std::vector<std::string> gated;
  for (const towline::Pending& each : job.runtime.pending()) {
    if (each.state == "gated") gated.push_back(each.operation.substr(0, each.operation.find('(')));
  }
  REQUIRE(gated == std::vector<std::string>{"all_reduce", "all_gather", "send", "recv"});
  job.meet();
  go.set_value();
  done.get();
  REQUIRE(values == std::vector{job.size, -5, job.size, 1});
  REQUIRE(all_are(gathered, job.size));
  REQUIRE(echo[0] == job.size);
}

TEST_CASE("a promise is set once, and fails its future when it is dropped") {
  Promise<std::vector<int>> promise;
  const auto early = promise.future();
  Promise<std::vector<int>> moved = std::move(promise);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  expect_error(Errc::invalid_argument, [&] { promise.set_value(); }, {"moved"});
  expect_error(Errc::invalid_argument, [&] { moved.set_exception(nullptr); }, {"null"});
  REQUIRE_THROWS_AS(moved.set_value(~std::size_t{0}), std::length_error);
  REQUIRE(!early.ready());
  moved.set_value({1, 2});
  expect_error(Errc::invalid_argument, [&] { moved.set_value(); }, {"already"});
  REQUIRE(moved.future().get() == std::vector{1, 2});
  REQUIRE(early.get() == std::vector{1, 2});

  Promise<std::unique_ptr<int>> owner;
  const auto replaced = owner.future();
  owner = {};
  expect_failure(Errc::cancelled, replaced, {"Promise"});
  owner.set_value(std::make_unique<int>(3));
  REQUIRE(*owner.future().get() == 3);

  // Its waiter destroys it, perhaps while `set_value` is still running.
  for (int round = 0; round < 200; ++round) {
    auto own = std::make_unique<Promise<void>>();
    const std::jthread setter([borrowed = own.get()] { borrowed->set_value(); });
    own->future().get();
    own.reset();
  }
}

TEST_CASE("an operation keeps its place, and waits for what it follows", "[sweep][mpi]") {
  const Job job;
  Promise<int> computed;
  Promise<void> ready;
  int first = 0, second = 0, third = 0, awaited = 0, later = job.rank;
  const Comm other = job.world.channel("other");
  const auto summed = job.world.all_reduce(one(first), Op::sum, {.follows = computed.future()});
  const auto sent = other.send(one(first), job.right, {.follows = summed});
  other.send(std::vector{7}, job.right);
  const auto received = other.recv(one(second), job.left);
  const auto overtaker = other.recv(one(third), job.left);
  const auto end = job.world.channel("end").all_reduce(one(second), Op::sum, {.follows = received});
  const auto plain = job.world.all_reduce(one(later), Op::max);
  const Future<int> coroutine = sum_after(job.world, ready, awaited);
  bool called = false;
  const auto note_call = [&](MPI_Request*) {
    called = summed.ready();
    return MPI_SUCCESS;
  };
  const auto call = towline::mpi::submit(job.world, note_call, {.follows = summed});
  job.meet();
  REQUIRE(!summed.ready());
  std::jthread([&] {
    first = 2;
    awaited = 2;
    computed.set_value(0);
    ready.set_value();
  }).join();
  towline::when_all(sent, overtaker, end, plain, call).get();
  REQUIRE(std::array{second, third, later} == std::array{2 * job.size * job.size, 7, job.size - 1});
  REQUIRE(coroutine.get() == 2 * job.size);
  REQUIRE(called);
  job.world.barrier({.follows = summed}).get();
  expect_error(Errc::invalid_argument, [&] { job.world.barrier({.follows = Future<int>()}); }, {"empty"});
}

TEST_CASE("a failure passes down a chain, and the peers hear of it", "[two]") {
  const Log log;
  const Job job;
  const auto error = [](auto thrown) { return std::make_exception_ptr(thrown); };
  const std::array<std::tuple<std::exception_ptr, Errc, std::string>, 4> cases{
      {{error(std::runtime_error("no\x1b data")), Errc::aborted, "no\\x1b data"},
       {error(towline::Error(Errc::timeout, "too slow")), Errc::timeout, "too slow"},
       {error(3), Errc::aborted, "no std::exception"},
       {nullptr, Errc::cancelled, "dropped unset"}}};
  int round = 0;
  for (const bool fails_first : {true, false}) {
    for (const auto& [thrown, code, words] : cases) {
      CAPTURE(fails_first, words);
      const Comm comm = job.world.channel(std::to_string(++round));
      std::optional<Promise<void>> head(std::in_place);
      const auto start = head->future();
      const auto end_head = [&, &thrown = thrown] {
        if (thrown) {
          head->set_exception(thrown);
        } else {
          head.reset();
        }
      };
      if (fails_first) end_head();
      Bytes data(job.large);
      std::vector<Future<void>> ends;
      if (job.rank == 0) {
        ends.push_back(comm.send(data, 1, {.follows = start}));
        ends.push_back(comm.recv(data, 1, {.follows = start}));
        ends.push_back(comm.channel("sum").barrier({.follows = ends.front()}));
      }
      if (!fails_first) {
        job.meet();
        end_head();
      }
      if (job.rank == 0) ends.back().wait();
      job.meet();
      if (job.rank == 1) ends = {comm.recv_message(0), comm.send(data, 0)};
      if (job.rank != 0) ends.push_back(comm.channel("sum").barrier());
      for (const Future<void>& end : ends) expect_failure(code, end, {words, "follows"});
      job.require_usable(comm);
    }
  }
}

TEST_CASE("a promise that is never set shows in the reports of both ends", "[two][defaults]") {
  const Log log;
  const Job job({.report_after = 100ms});
  Promise<void> never;
  const towline::Options follows{.follows = never.future()};
  if (job.rank != 0) job.meet();  // A report comes once, so rank 0 submits first.
  const auto message = job.rank == 0 ? job.world.send(Bytes(1), 1, follows)
                                     : (job.rank == 1 ? Future<void>(job.world.recv_message(0)) : Future<void>());
  const auto barrier = job.world.barrier(job.rank == 0 ? follows : towline::Options());
  if (job.rank == 0) job.meet();
  const int expected = job.rank < 2 ? 2 : 1;
  REQUIRE(eventually(
      [&] { return log.count("rank 0 waits for its `follows`: a promise that has not been set") >= expected; }));
  REQUIRE(log.count(", pid ") >= expected);
  job.meet();
  never.set_value();
  barrier.get();
  if (message.valid()) message.get();
}

TEST_CASE("a follower can time out or be cancelled, and its promise may outlive the runtime") {
  Promise<std::string> late;
  {
    const Log log;
    const Job job;
    const auto cancelled = job.world.recv_message(job.left, {.tag = 5, .follows = late.future()});
    REQUIRE(cancelled.cancel());
    expect_failure(Errc::cancelled, job.world.recv_message(job.left, {.tag = 1, .follows = cancelled}));
    expect_failure(Errc::timeout, job.world.send(Bytes(1), job.right, {.timeout = 20ms, .follows = late.future()}),
                   {"promise"});
    // It took nothing with it, so the next try gets its message.
    job.meet();
    const auto sent = job.world.send(pattern(job.large, 0), job.right, {.tag = 1});
    REQUIRE(is_pattern(job.world.recv_message(job.left, {.tag = 1}).get().data, job.large, 0));
    sent.get();
  }
  late.set_value("nobody listens");
}

TEST_CASE("a receive after shutdown does not keep its runtime waiting for a promise") {
  const Log log;
  Promise<void> never;
  Future<Message> late;
  {
    Job job;
    job.world.send(Bytes(1), job.rank).get();
    job.runtime.shutdown();
    late = job.world.recv_message(job.rank, {.follows = never.future()});
  }
  expect_failure(Errc::shutdown, late, {"follows"});
}

static void run_long_chains(int links) {
  const Job job;
  for (const bool fails : {false, true}) {
    Promise<void> head;
    Future<void> last = head.future();
    for (int link = 0; link < links; ++link)
      last = towline::mpi::submit(job.world, [](MPI_Request*) { return MPI_SUCCESS; }, {.follows = last});
    if (fails) {
      head.set_exception(std::make_exception_ptr(std::runtime_error("the root cause")));
    } else {
      head.set_value();
    }
    last.wait();
    if (fails) REQUIRE(expect_failure(Errc::aborted, last, {"the root cause"}).size() < 200);
    if (!fails) last.get();
  }
}

TEST_CASE("a long chain needs no deep stack, whether it succeeds or fails", "[settings]") { run_long_chains(30'000); }

TEST_CASE("nor does one of a million links", "[large]") { run_long_chains(1'000'000); }

TEST_CASE("node() has the ranks of this host, in the channel's order", "[sweep]") {
  const Job job;
  std::array<char, 65> host{};
  REQUIRE(gethostname(host.data(), host.size() - 1) == 0);
  std::vector<int> backwards(job.size);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const Comm reversed = job.world.subgroup(backwards, "reversed");
  std::vector<std::array<char, 65>> hosts(job.size);
  job.world.all_gather(one(host), hosts).get();
  std::erase_if(backwards, [&](int rank) { return hosts[rank] != host; });

  const Comm node = reversed.node();
  std::vector<int> members(node.size());
  node.all_gather(one(job.rank), members).get();
  REQUIRE(members == backwards);
  REQUIRE(members[node.rank()] == job.rank);
}
