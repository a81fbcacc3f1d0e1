// Which arguments compile, which are refused at the call, and the limits. misuse.cpp has the compilers' messages.

#include <array>
#include <cmath>
#include <list>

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

TEST_CASE("a stream is refused when CUDA is off") {
  const Job job({.cuda = false});
  int value = 0;
  auto* const stream = reinterpret_cast<CUstream_st*>(&value);
  expect_error(Errc::cuda, [&] { job.world.recv(one(value), job.left, {.after = stream}); }, {"TOWLINE_CUDA"});
  job.require_usable(job.world);
}

TEST_CASE("After tells a stream from an event, and both from no wait") {
  using towline::After;
  int target = 0;
  const After stream = reinterpret_cast<CUstream_st*>(&target);
  const After event = reinterpret_cast<CUevent_st*>(&target);
  REQUIRE(stream.kind() == After::Kind::stream);
  REQUIRE(stream.handle() == &target);
  REQUIRE(event.kind() == After::Kind::event);
  REQUIRE(event.handle() == &target);
  REQUIRE(After(nullptr).kind() == After::Kind::stream);
  REQUIRE(After(towline::immediately).kind() == After::Kind::nothing);
  REQUIRE(After().kind() == After::Kind::automatic);
}

TEST_CASE("options, buffers and lists of integers give back what they were made from") {
  const auto owner = std::make_shared<int>();
  const towline::Options options{.timeout = 1min, .keep_alive = owner};
  REQUIRE(options.timeout.value() == 1min);
  REQUIRE(options.keep_alive.copy() == owner);
  REQUIRE_FALSE(towline::Timeout().value());
  REQUIRE_FALSE(towline::KeepAlive().copy());

  const Buffer<int> buffer{owner.get(), 1};
  REQUIRE(buffer.data() == owner.get());
  REQUIRE(buffer.size() == 1);
  REQUIRE(buffer.begin() == owner.get());
  REQUIRE(buffer.end() == owner.get() + 1);
  REQUIRE(towline::Integers{2, 0}.values() == std::vector<std::int64_t>{2, 0});
}

TEST_CASE("an error keeps its code and its text, and a code's name is its enumerator") {
  const towline::Error error(Errc::limit, "text");
  REQUIRE(error.code() == Errc::limit);
  REQUIRE(std::string(error.what()) == "text");

  std::string names;
  for (const Errc code : {Errc::invalid_argument, Errc::truncated, Errc::mismatch, Errc::timeout, Errc::cancelled,
                          Errc::peer_left, Errc::shutdown, Errc::limit, Errc::launch, Errc::mpi, Errc::cuda,
                          Errc::aborted, Errc::closed, Errc::peer_lost}) {
    names.append(to_string(code)).append(" ");
  }
  REQUIRE(names ==
          "invalid_argument truncated mismatch timeout cancelled peer_left shutdown limit launch mpi cuda "
          "aborted closed peer_lost ");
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
