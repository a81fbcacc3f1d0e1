// What ranks are told when they disagree about a collective, or when one of them is late or missing.

#include <array>
#include <sstream>
#include <thread>

#include "api/job.hpp"

namespace {

std::string rank_text(int rank) { return "rank " + std::to_string(rank); }

void require_same_on_all_ranks(const Job& job, const std::string& text) {
  const Comm comm = job.world.channel("texts");
  comm.send(std::string(text), job.right);
  const Bytes theirs = comm.recv_message(job.left).get().data;
  REQUIRE(std::string(reinterpret_cast<const char*>(theirs.data()), theirs.size()) == text);
}

}  // namespace

TEST_CASE("any disagreement about a collective fails on all ranks, showing both calls", "[two][sweep]") {
  const Log log;
  const Job job;
  const std::size_t large = job.large / sizeof(float);
  const std::size_t ranks = job.size;
  std::vector<float> in(large + ranks * 5);
  std::vector<float> out(in.size());
  std::vector<int> integers(4);
  std::vector<std::array<float, 2>> points(2);
  const auto from = [&](std::size_t count) { return std::span(in).first(count); };
  const auto to = [&](std::size_t count) { return std::span(out).first(count); };

  struct Disagreement {
    std::string usual;  ///< How the report shows the call of all ranks but one,
    std::string odd;    ///< and the call of that one.
    std::function<Future<void>(const Comm&, bool odd)> call;
  };
  const std::string large_call = "all_reduce(" + std::to_string(large) + " x float32";
  const std::vector<Disagreement> disagreements{
      {"all_reduce(4 x float32, sum)", "all_reduce(5 x float32, sum)",
       [&](const Comm& comm, bool odd) { return comm.all_reduce(to(odd ? 5 : 4), Op::sum); }},
      {"all_reduce(4 x", "all_reduce(0 x",
       [&](const Comm& comm, bool odd) { return comm.all_reduce(to(odd ? 0 : 4), Op::sum); }},
      {"all_reduce(4 x", large_call,
       [&](const Comm& comm, bool odd) { return comm.all_reduce(to(odd ? large : 4), Op::sum); }},
      {large_call + ", sum", large_call + ", avg",
       [&](const Comm& comm, bool odd) { return comm.all_reduce(to(large), odd ? Op::avg : Op::sum); }},
      {"all_reduce(4 x float32", "all_reduce(4 x int32",
       [&](const Comm& comm, bool odd) {
         return odd ? comm.all_reduce(integers, Op::sum) : comm.all_reduce(to(4), Op::sum);
       }},
      {"broadcast(2 x float32", "broadcast(16 x byte",
       [&](const Comm& comm, bool odd) { return odd ? comm.broadcast(points, 0) : comm.broadcast(to(2), 0); }},
      {"broadcast(4 x float32, root 0", "broadcast(4 x float32, root 1",
       [&](const Comm& comm, bool odd) { return comm.broadcast(to(4), odd ? 1 : 0); }},
      {"broadcast(4 x", "broadcast(3 x",
       [&](const Comm& comm, bool odd) { return comm.broadcast(to(odd ? 3 : 4), 0); }},
      {"reduce(4 x float32, max, root 1", "reduce(4 x float32, max, root 0",
       [&](const Comm& comm, bool odd) { return comm.reduce(to(4), Op::max, odd ? 0 : 1); }},
      {"all_reduce(4 x float32, sum)", "broadcast(4 x float32, root 1, label \"x\")",
       [&](const Comm& comm, bool odd) {
         return odd ? comm.broadcast(to(4), 1, {.label = "x"}) : comm.all_reduce(to(4), Op::sum);
       }},
      {"gather(", "barrier(",
       [&](const Comm& comm, bool odd) { return odd ? comm.barrier() : comm.gather(from(2), to(2 * ranks), 0); }},
      {"gather(", "scatter(",
       [&](const Comm& comm, bool odd) {
         return odd ? comm.scatter(from(2 * ranks), to(2), 0) : comm.gather(from(2), to(2 * ranks), 0);
       }},
      {"all_to_all(", "all_to_all(",
       [&](const Comm& comm, bool odd) { return comm.all_to_all(from(odd ? ranks : 0), to(odd ? ranks : 0)); }},
      {"barrier(label \"{} 100%s\"", "barrier(label \"b\"",
       [&](const Comm& comm, bool odd) { return comm.barrier({.label = odd ? "b" : "{} 100%s"}); }},
      {"barrier(", "barrier(tag 3", [&](const Comm& comm, bool odd) { return comm.barrier({.tag = odd ? 3 : 0}); }},
  };

  int number = 0;
  for (const Disagreement& disagreement : disagreements) {
    for (const int culprit : {0, job.size - 1 - number % (job.size - 1)}) {
      CAPTURE(disagreement.usual, disagreement.odd, culprit);
      const Comm comm = job.world.channel("attempt " + std::to_string(number++));
      const std::string message = expect_failure(
          Errc::mismatch, disagreement.call(comm, job.rank == culprit),
          {comm.name(), rank_text(culprit) + " called " + disagreement.odd, "called " + disagreement.usual});
      require_same_on_all_ranks(job, message);
    }
  }
  job.require_usable(job.world);
}

TEST_CASE("ranks that each think they are the root all fail", "[two][sweep]") {
  const Log log;
  const Job job;
  int value = 0;
  std::vector<int> all(job.size);
  expect_failure(Errc::mismatch, job.world.channel("a").broadcast(one(value), job.rank), {"root"});
  expect_failure(Errc::mismatch, job.world.channel("b").broadcast(one(value), job.right), {"root"});
  expect_failure(Errc::mismatch, job.world.channel("c").gather(one(value), all, job.rank), {"root"});
  expect_failure(Errc::mismatch, job.world.channel("d").gather(one(value), all, job.right), {"root"});
}

TEST_CASE("counts per rank that disagree fail on all ranks, and nothing is written outside a buffer", "[two][sweep]") {
  const Log log;
  const Job job;
  const int last = job.size - 1;
  int number = 0;
  for (const std::size_t count : {std::size_t{2}, job.large}) {
    for (const std::size_t claimed : {count + 1, count - 1, std::size_t{0}}) {
      CAPTURE(count, claimed);
      // The last rank alone believes that its slices have `claimed` elements.
      const std::vector<std::size_t> usual(job.size, count);
      std::vector<std::size_t> believed = usual;
      std::vector<std::size_t> with_first = usual;
      if (job.rank == last) believed[last] = with_first[0] = claimed;
      const std::size_t mine = believed[last];
      const std::size_t whole = count * last + mine;
      const Bytes in((count + 1) * job.size);
      const auto from = [&](std::size_t bytes) { return std::span(in).first(bytes); };
      const auto require_mismatch = [&](const char* kind, std::size_t room, const auto& call) {
        CAPTURE(kind);
        Bytes out(room + 64, std::byte{1});
        const Comm comm = job.world.channel(std::to_string(number++));
        expect_failure(Errc::mismatch, call(comm, std::span(out).first(room)), {kind, rank_text(last)});
        REQUIRE(same_bytes(std::span(out).last(64), Bytes(64, std::byte{1})));
      };
      using Out = std::span<std::byte>;
      require_mismatch("gather_v", whole,
                       [&](const Comm& comm, Out out) { return comm.gather_v(from(mine), out, believed, 0); });
      require_mismatch("scatter_v", mine,
                       [&](const Comm& comm, Out out) { return comm.scatter_v(from(whole), believed, out, 0); });
      require_mismatch("all_gather_v", whole,
                       [&](const Comm& comm, Out out) { return comm.all_gather_v(from(mine), out, believed); });
      require_mismatch("all_to_all_v", whole, [&](const Comm& comm, Out out) {
        return comm.all_to_all_v(from(count * job.size), usual, out, with_first);
      });
    }
  }
}

TEST_CASE("a failed collective fails all of its channel and no other", "[two]") {
  const Log log;
  const Job job;
  const Comm doomed = job.world.channel("doomed");
  const auto bystander = job.world.recv_message(job.left);
  const auto listening = doomed.recv_message(any_source);
  const auto unheard = doomed.send(pattern(job.large, 0), job.right, {.tag = 1});
  job.meet();
  const auto wrong = doomed.barrier({.label = rank_text(job.rank)});
  const std::string message = expect_failure(Errc::mismatch, wrong);
  job.meet();
  for (const Future<void>& future : std::vector<Future<void>>{listening, unheard, job.world.channel("doomed").barrier(),
                                                              doomed.send(Bytes(), 0), doomed.recv_message(0)}) {
    REQUIRE(expect_failure(Errc::mismatch, future) == message);
  }
  job.world.send(pattern(8, 0), job.right);
  REQUIRE(is_pattern(bystander.get().data, 8, 0));
  job.require_usable(doomed.channel("again"));
}

TEST_CASE("a skipped collective times out on all ranks, and blames only the rank that skipped it", "[three][sweep]") {
  const Log log;
  const Job job;
  const towline::Options options{.timeout = 0.3s, .label = "step 7"};
  std::vector<std::array<Future<void>, 3>> futures(job.size);
  const auto channel = [&](int absent, int kind) {
    return job.world.channel("without " + std::to_string(absent)).channel(std::to_string(kind));
  };
  std::vector<std::vector<float>> sums(job.size, std::vector<float>(job.large / sizeof(float)));
  std::vector<std::vector<float>> copies(job.size, std::vector<float>(4));
  job.meet();
  for (int absent = 0; absent < job.size; ++absent) {
    if (job.rank == absent) continue;
    futures[absent] = {channel(absent, 0).barrier(options),
                       channel(absent, 1).all_reduce(sums[absent], Op::sum, options),
                       channel(absent, 2).broadcast(copies[absent], 0, options)};
  }
  const std::array kinds{"barrier(", "all_reduce(", "broadcast("};
  for (int absent = 0; absent < job.size; ++absent) {
    for (int kind = 0; kind < 3; ++kind) {
      CAPTURE(absent, kind);
      const Comm comm = channel(absent, kind);
      // The absent rank hears of the failure through a receive on that channel.
      const Future<void> future = job.rank == absent ? comm.recv_message(any_source) : futures[absent].at(kind);
      const std::string message = expect_failure(
          Errc::timeout, future, {comm.name(), kinds.at(kind), "step 7", rank_text(absent) + " never submitted it"});
      INFO(message);
      for (int rank = 0; rank < job.size; ++rank) {
        if (rank != absent) REQUIRE_FALSE(contains(message, rank_text(rank) + " never"));
      }
      require_same_on_all_ranks(job, message);
    }
  }
  job.require_usable(job.world);
}

TEST_CASE("a late collective logs one report that names the missing ranks, and may still succeed", "[three][sweep]") {
  const Log log;
  Job job({.report_after = 200ms});
  const Comm comm = job.world.channel("slow");
  const bool late = job.rank == 1 || job.rank == 3;
  int ranks = 1;
  Future<void> done;
  job.meet();
  if (!late) {
    done = comm.all_reduce(one(ranks), Op::sum);
    REQUIRE(eventually([&] { return log.count("world/slow") > 0; }));
    std::this_thread::sleep_for(300ms);
    REQUIRE_FALSE(done.ready());
  }
  job.require_usable(job.world);
  if (late) done = comm.all_reduce(one(ranks), Op::sum);
  done.get();
  REQUIRE(ranks == job.size);
  job.runtime.shutdown();
  if (late) return;

  REQUIRE(log.count("world/slow") == 1);
  for (const std::string& entry : log.entries()) {
    if (!contains(entry, "world/slow")) continue;
    INFO(entry);
    REQUIRE(contains(entry, "all_reduce(1 x int32, sum)"));
    for (int rank = 0; rank < job.size; ++rank) {
      REQUIRE(contains(entry, rank_text(rank) + " never submitted it") == (rank == 1 || rank == 3));
    }
    std::istringstream lines(entry);
    for (std::string line; std::getline(lines, line);) REQUIRE(contains(line.substr(0, 20), rank_text(job.rank)));
  }
}

TEST_CASE("the default timeout ends a collective but never a quiet listener", "[two]") {
  const Log log;
  const Job job({.timeout = 100ms, .report_after = 50ms});
  const auto listening = job.world.channel("quiet").recv_message(any_source);
  const auto unhurried = job.rank == 0 ? job.world.barrier({.timeout = towline::no_timeout}) : Future<void>();
  if (job.rank == 0) expect_failure(Errc::timeout, job.world.channel("alone").barrier(), {"rank 1 never submitted it"});
  job.meet();
  (job.rank == 0 ? unhurried : job.world.barrier({.timeout = patience})).get();
  REQUIRE_FALSE(listening.ready());
  REQUIRE(log.count("world/quiet") == 0);
}

TEST_CASE("a message that times out says what its peer has not done", "[two]") {
  const Log log;
  const Job job;
  const Comm comm = job.world.channel("letters");
  const std::string blame = rank_text(job.right) + " never submitted";
  const auto sent = comm.send(pattern(job.large, 0), job.right, {.tag = 1, .timeout = 0.1s});
  const auto received = comm.recv_message(job.right, {.tag = 2, .timeout = 1s});
  expect_failure(Errc::timeout, sent, {"world/letters", "send(", "tag 1", blame});
  expect_failure(Errc::timeout, received, {"world/letters", "recv_message(", "tag 2", blame});
  job.require_usable(comm);
}
