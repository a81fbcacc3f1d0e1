// Mistakes and what they are told: misuse that does not compile, bad arguments, limits, mismatches and missing ranks.

#include <array>
#include <cmath>
#include <list>
#include <sstream>
#include <thread>

#include "api/job.hpp"

namespace {

struct Point {
  float x, y;
};

template <class R>
constexpr bool sends = requires(Comm comm) {
  comm.send(std::declval<R>(), 0);
};
template <class R>
constexpr bool receives = requires(Comm comm) {
  comm.recv(std::declval<R>(), 0);
};
template <class R>
constexpr bool broadcasts = requires(Comm comm) {
  comm.broadcast(std::declval<R>(), 0);
};
template <class R>
constexpr bool reduces = requires(Comm comm) {
  comm.all_reduce(std::declval<R>(), Op::sum);
};
template <class In, class Out>
constexpr bool gathers = requires(Comm comm) {
  comm.all_gather(std::declval<In>(), std::declval<Out>());
};

using Floats = std::vector<float>;
static_assert(sends<const Floats&> && sends<Floats> && sends<std::span<const Point>> && sends<Buffer<float>>);
static_assert(!sends<std::list<int>&> && !sends<std::vector<bool>&>, "not contiguous");
static_assert(!sends<std::vector<std::string>&>, "not trivially copyable");
static_assert(!sends<float*> && !sends<int&>, "no size");
static_assert(receives<Floats&> && receives<std::span<float>> && receives<const Buffer<float>&>);
static_assert(!receives<Floats> && !broadcasts<Floats> && !reduces<std::array<int, 2>>, "would dangle");
static_assert(!receives<const Floats&> && !broadcasts<std::span<const float>> && !reduces<Buffer<const int>>, "const");
static_assert(broadcasts<std::vector<Point>&> && !reduces<std::vector<Point>&>, "no arithmetic");
static_assert(reduces<std::vector<towline::bfloat16>&> && !reduces<std::vector<long double>&>);
static_assert(gathers<const Floats&, Floats&> && !gathers<Floats&, std::vector<int>&>, "two element types");
static_assert(!gathers<Floats, Floats&> && !gathers<Floats&, Floats>, "would dangle");
static_assert(!std::is_constructible_v<Buffer<float>, float*, double>, "a count is an integer");
static_assert(!std::is_convertible_v<int, towline::Timeout>, "a timeout has a unit");
static_assert(!std::is_copy_constructible_v<towline::Runtime> && std::is_copy_constructible_v<Future<Message>>);
static_assert(std::is_same_v<decltype(Future<Message>().get()), Message>, "a temporary returns by value");
static_assert(std::is_base_of_v<std::runtime_error, towline::Error>);

std::string rank_text(int rank) { return "rank " + std::to_string(rank); }

void require_same_on_all_ranks(const Job& job, const std::string& text) {
  const Comm comm = job.world.channel("texts");
  comm.send(std::string(text), job.right);
  const Bytes theirs = comm.recv_message(job.left).get().data;
  REQUIRE(std::string(reinterpret_cast<const char*>(theirs.data()), theirs.size()) == text);
}

}  // namespace

#define REFUSED(call, ...) expect_error(Errc::invalid_argument, [&] { call; }, {__VA_ARGS__})

TEST_CASE("a bad argument throws at the call, names its cause, and leaves the channel usable") {
  const Job job;
  const Comm& world = job.world;
  const std::string size = std::to_string(job.size);
  std::vector<int> slice(3);
  std::vector<int> whole(3 * job.size);
  std::vector<int> other(3 * job.size);
  std::vector<int> odd(3 * job.size + 1);
  const std::vector<int> threes(job.size, 3);
  const Buffer<int> null{nullptr, 3};

  // Only one rank errs, so a refused call that took a place in the channel's order would show below.
  if (job.rank == 0) {
    REFUSED(world.send(slice, job.size), "send", "rank", size);
    REFUSED(world.send(slice, any_source), "send", "rank");
    REFUSED(world.recv(slice, -2), "recv", "rank", "-2");
    REFUSED(world.recv_message(job.size), "recv_message", "rank", size);
    REFUSED(world.send(slice, 0, {.tag = any_tag}), "tag");
    REFUSED(world.recv(slice, 0, {.tag = -2}), "tag", "-2");
    REFUSED(world.barrier({.tag = -1}), "tag");
    REFUSED(world.barrier({.timeout = -1s}), "timeout");
    REFUSED(world.recv(slice, 0, {.timeout = std::chrono::duration<double>(NAN)}), "timeout");

    REFUSED(world.send(null, 0), "null");
    REFUSED(world.recv(null, 0), "null");
    REFUSED(world.all_reduce(null, Op::sum), "null");
    REFUSED(world.all_gather(null, whole), "null");
    REFUSED(world.send(Buffer(slice.data(), -3), 0), "-3");
    REFUSED(world.send(Buffer(slice.data(), SIZE_MAX / 2), 0), std::to_string(SIZE_MAX / 2));
    REFUSED(world.all_reduce(slice, static_cast<Op>(200)), "Op", "200");

    REFUSED(world.broadcast(slice, job.size), "broadcast", "root", size);
    REFUSED(world.reduce(slice, Op::sum, -1), "reduce", "root", "-1");
    REFUSED(world.gather(slice, whole, job.size), "gather", "root");
    REFUSED(world.scatter_v(whole, threes, slice, -1), "scatter_v", "root");

    const std::string found = std::to_string(odd.size());
    REFUSED(world.gather(slice, odd, 0), "gather", found);
    REFUSED(world.scatter(odd, slice, 0), "scatter", found);
    REFUSED(world.all_gather(slice, odd), "all_gather", found);
    REFUSED(world.reduce_scatter(odd, slice, Op::sum), "reduce_scatter", found);
    REFUSED(world.all_to_all(whole, odd), "all_to_all", found);
    REFUSED(world.gather_v(slice, odd, threes, 0), "gather_v", found);
    REFUSED(world.scatter_v(odd, threes, slice, 0), "scatter_v", found);
    REFUSED(world.all_gather_v(std::span(slice).first(2), whole, threes), "all_gather_v", "2", "3");
    REFUSED(world.all_gather_v(slice, whole, std::vector<int>(job.size + 1)), "counts", std::to_string(job.size + 1));
    REFUSED(world.all_to_all_v(whole, threes, odd, threes), "all_to_all_v", found);
    REFUSED(world.all_to_all_v(whole, std::vector<int>(job.size, -3), other, threes), "-3");

    REFUSED(world.all_gather(std::span(odd).first(3), std::span(odd).subspan(1)), "overlap");
    REFUSED(world.scatter(std::span(odd).subspan(1), std::span(odd).first(3), 0), "overlap");
    REFUSED(world.all_to_all(std::span(odd).subspan(1), std::span(odd).first(whole.size())), "overlap");
    if (job.size > 1) {
      REFUSED(world.all_gather(std::span(whole).last(3), whole), "overlap");
      REFUSED(world.all_to_all(whole, whole), "overlap");
      std::vector<int> odd_too(odd.size());
      REFUSED(world.all_to_all(odd, odd_too), "all_to_all", found);
    }
    if (job.size > 2) {
      // In 64 bits these add up to the size of the buffer.
      std::vector<std::int64_t> huge(job.size, 0);
      huge[0] = 3;
      huge[1] = huge[2] = INT64_C(1) << 62;
      REFUSED(world.all_gather_v(slice, slice, huge), "all_gather_v");
    }

    REFUSED(return world.subgroup({}, "none"), "subgroup");
    REFUSED(return world.subgroup({0, 0}, "twice"), "subgroup", "0");
    REFUSED(return world.subgroup({0, job.size}, "outside"), "subgroup", size);
    REFUSED(return world.subgroup({INT64_C(1) << 32}, "wraps"), "subgroup", "4294967296");
    if (job.size > 1) REFUSED(return world.subgroup({1}, "others"), "subgroup", "0");
    REQUIRE(job.runtime.counters().submitted == 0);
  }
  job.require_usable(world);
}

TEST_CASE("names and labels have a limit") {
  const Job job;
  job.world.channel(std::string(1024, 'n')).barrier({.label = std::string(256, 'l')}).get();
  expect_error(Errc::limit, [&] { return job.world.channel(std::string(1025, 'n')); }, {"1024"});
  expect_error(Errc::limit, [&] { return job.world.subgroup({job.rank}, std::string(1025, 'n')); }, {"1024"});
  expect_error(Errc::limit, [&] { job.world.barrier({.label = std::string(257, 'l')}); }, {"256"});
  job.require_usable(job.world);
}

TEST_CASE("channels beyond the limit are refused, and the open ones go on") {
  const Job job({.max_channels = 10});
  int opened = 0;
  const auto open_all = [&] {
    for (; opened <= 10; ++opened) std::ignore = job.world.channel(std::to_string(opened));
  };
  expect_error(Errc::limit, open_all, {"10", "TOWLINE_MAX_CHANNELS"});
  REQUIRE(opened == 9);  // The job has one of its own.
  job.require_usable(job.world.channel("3"));
}

TEST_CASE("pending operations beyond the limit are refused until some finish") {
  const Job job({.max_pending = 100});
  for (int round = 0; round < 3; ++round) {
    std::vector<Future<Message>> futures;
    const auto fill = [&] {
      while (futures.size() <= 100) futures.push_back(job.world.recv_message(any_source, {.tag = 1}));
    };
    expect_error(Errc::limit, fill, {"100", "TOWLINE_MAX_PENDING"});
    REQUIRE(futures.size() == 100);
    if (job.rank == 0) expect_error(Errc::limit, [&] { job.world.barrier(); });
    REQUIRE(job.runtime.pending().size() == 100);
    for (const auto& future : futures) REQUIRE(future.cancel());
    when_all(futures).wait();
  }
  job.require_usable(job.world);
}

TEST_CASE("a message beyond the limit of recv_message fails it, and the next arrives") {
  const Job job({.max_message_bytes = 1000});
  for (const std::size_t bytes : {std::size_t{1001}, job.large + 1001}) {
    const auto sent = job.world.send(pattern(bytes, 0), job.right);
    job.world.send(pattern(1000, 1), job.right);
    expect_failure(Errc::limit, job.world.recv_message(job.left), {std::to_string(bytes), "TOWLINE_MAX_MESSAGE_BYTES"});
    REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 1000, 1));
    sent.get();
  }
}

TEST_CASE("any disagreement about a collective fails on all ranks, showing both calls", "[two][sweep]") {
  const Log log;
  const Job job;
  const std::size_t large = job.large / sizeof(float);
  const std::size_t ranks = job.size;
  Floats in(large + ranks * 5);
  Floats out(in.size());
  std::vector<int> integers(4);
  std::vector<Point> points(2);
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
  std::vector<Floats> sums(job.size, Floats(job.large / sizeof(float)));
  std::vector<Floats> copies(job.size, Floats(4));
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
  const auto received = comm.recv_message(job.right, {.tag = 2, .timeout = 0.1s});
  expect_failure(Errc::timeout, sent, {"world/letters", "send(", "tag 1", blame});
  expect_failure(Errc::timeout, received, {"world/letters", "recv_message(", "tag 2", blame});
  job.require_usable(comm);
}
