// An exception that unwinds past the last future of an operation gives it up, if the operation borrows its buffers.

#include <array>
#include <thread>

#include "api/job.hpp"
#include "api/summand.hpp"

namespace {

/// The allocator returns a block of this size to the system, so that any later use of it crashes.
constexpr std::size_t unmapped_bytes = 48'000'000;

struct Interruption {};

/// Throws past what `submit` returns, and catches the exception.
template <class F>
void unwind_past(F submit) {
  try {
    [[maybe_unused]] const auto held = submit();
    throw Interruption();
  } catch (const Interruption&) {
    return;
  }
}

/// The same for a buffer that goes with the future. It throws `delay` after the call.
template <class F>
void unwind_past_buffer(std::chrono::milliseconds delay, F submit) {
  try {
    Summand summand(unmapped_bytes);
    const Future<void> future = submit(summand.data);
    future.wait_for(delay);
    throw Interruption();
  } catch (const Interruption&) {
    return;
  }
}

/// Requires that a receive from the left is still pending, and gets the next message. That is sent from `data`.
void require_waits_for_the_next(const Job& job, const Future<Message>& received, Bytes& data) {
  job.meet();
  REQUIRE_FALSE(received.wait_for(10ms));
  job.meet();
  fill_pattern(data, 2);
  REQUIRE(!failure(job.world.send(data, job.right)));
  REQUIRE(is_pattern(received.get().data, job.large, 2));
}

/// Requires that a receive into `summand` succeeds, with either a whole summand or an empty message.
void require_whole_or_empty(const Future<Status>& received, const Summand& summand) {
  REQUIRE(received.wait_for(patience));
  REQUIRE_NOTHROW(received.get());
  REQUIRE((received.get().bytes == 0 || summand.holds(1)));
}

/// Calls a function from its destructor.
struct AtScopeEnd {
  ~AtScopeEnd() { action(); }
  std::function<void()> action;
};

}  // namespace

TEST_CASE("an exception gives up an all-reduce, and a rank that comes later gets aborted", "[two]") {
  const Log log;
  const Job job;
  for (const std::size_t bytes : {std::size_t{8}, job.large}) {
    CAPTURE(bytes);
    const Comm comm = job.world.channel(std::to_string(bytes));
    Summand summand(bytes);
    if (job.rank == 0) {
      unwind_past([&] { return comm.all_reduce(summand.data, Op::sum); });
      summand.reuse();
    }
    job.meet();
    if (job.rank != 0) expect_failure(Errc::aborted, comm.all_reduce(summand.data, Op::sum));
    job.meet();
    if (job.rank == 0) REQUIRE(summand.holds(Summand::reused));
  }
  job.require_usable(job.world);
}

TEST_CASE("an exception gives up all-reduces however their futures are held", "[two]") {
  const Log log;
  const Job job;
  const std::array channels{job.world.channel("first"), job.world.channel("second")};
  std::array summands{Summand(job.large), Summand(job.large)};
  const auto sum = [&](int index) { return channels.at(index).all_reduce(summands.at(index).data, Op::sum); };
  std::vector<Future<void>> dependents;
  const auto require_given_up = [&](const auto& submit) {
    if (job.rank == 0) {
      unwind_past(submit);
      for (Summand& summand : summands) summand.reuse();
    }
    job.meet();
    if (job.rank != 0) dependents = {sum(0), sum(1)};
    for (const auto& future : dependents) expect_failure(Errc::aborted, future);
    job.meet();
    if (job.rank == 0) {
      for (const Summand& summand : summands) REQUIRE(summand.holds(Summand::reused));
    }
  };

  SECTION("in a vector") {
    require_given_up([&] { return std::vector{sum(0), sum(1)}; });
  }
  SECTION("as several copies") {
    require_given_up([&] {
      const std::array futures{sum(0), sum(1)};
      return std::vector{futures[0], futures[1], futures[0], futures[1]};
    });
  }
  SECTION("by a when_all alone") {
    require_given_up([&] { return when_all(sum(0), when_all(sum(1))); });
  }
  SECTION("beside their when_all") {
    require_given_up([&] {
      const std::array futures{sum(0), sum(1)};
      return std::vector{futures[0], towline::when_all(futures), futures[1]};
    });
  }
  SECTION("with continuations") {
    require_given_up([&] {
      std::array futures{sum(0), sum(1)};
      dependents = {futures[0].then([] {}), futures[1].on_ready([](const Future<void>& ended) { ended.get(); })};
      return futures;
    });
  }
  SECTION("with followers") {
    require_given_up([&] {
      std::array futures{sum(0), sum(1)};
      for (const auto& future : futures) dependents.emplace_back(job.world.recv_message(0, {.follows = future}));
      return futures;
    });
  }
}

TEST_CASE("an exception past the last link of a chain waits for the buffers of the all-reduce before it", "[two]") {
  const Log log;
  const Job job;
  const Comm comm = job.world.channel("sum");
  const Comm next = job.world.channel("next");
  Summand summand(job.large);
  const auto sum = [&] { return comm.all_reduce(summand.data, Op::sum); };
  const auto require_buffer_freed = [&](const auto& submit) {
    job.meet();
    if (job.rank == 0) {
      unwind_past(submit);
      summand.reuse();
      job.meet();
      REQUIRE(summand.holds(Summand::reused));
    } else {
      // Rank 0 may be waiting for this rank, and so cannot say when it has unwound.
      std::this_thread::sleep_for(30ms);
      const auto error = failure(sum());
      job.meet();
      REQUIRE((error ? error == Errc::aborted : summand.holds(job.size)));
    }
  };

  SECTION("a collective on its buffer") {
    require_buffer_freed([&] {
      sum();
      return comm.broadcast(summand.data, 0);
    });
  }
  SECTION("a send of its buffer") {
    require_buffer_freed([&] {
      sum();
      return comm.send(summand.data, 1);
    });
  }
  SECTION("a send that follows it") {
    require_buffer_freed([&] { return next.send(summand.data, 1, {.follows = sum()}); });
  }
  SECTION("a broadcast that follows it through a when_all") {
    require_buffer_freed([&] { return next.broadcast(summand.data, 0, {.follows = when_all(sum())}); });
  }
  SECTION("a barrier that follows it, and has no buffer of its own") {
    require_buffer_freed([&] { return next.barrier({.follows = sum()}); });
  }
}

TEST_CASE("an exception withdraws an unmatched send, and a later receive goes on waiting") {
  const Log log;
  const Job job;
  Bytes data = pattern(job.large, 1);
  unwind_past([&] { return job.world.send(data, job.right); });
  job.meet();
  require_waits_for_the_next(job, job.world.recv_message(job.left), data);
}

TEST_CASE("an exception withdraws an unmatched receive, and the message goes to the next") {
  const Log log;
  const Job job;
  for (const std::size_t bytes : {std::size_t{8}, job.large}) {
    CAPTURE(bytes);
    Bytes data = pattern(bytes, 1);
    unwind_past([&] { return job.world.recv(data, job.left); });
    unwind_past([&] {
      auto received = job.world.recv(data, any_source);
      job.meet();
      return received;
    });
    unwind_past([&] { return job.world.send(data, job.right, {.tag = 1, .follows = job.world.recv(data, job.left)}); });
    job.meet();
    const auto sent = job.world.send(pattern(bytes, 2), job.right);
    const auto received = job.world.recv_message(job.left);
    REQUIRE(!failure(when_all(sent, received)));
    REQUIRE(is_pattern(received.get().data, bytes, 2));
    REQUIRE(is_pattern(data, bytes, 1));
    job.meet();
  }
}

TEST_CASE("an exception frees the buffer of an all-reduce in mid-transfer, and its peers end alike",
          "[two][defaults]") {
  const Log log;
  const Job job;
  for (const auto delay : {0ms, 5ms}) {
    const Comm comm = job.world.channel(std::to_string(delay.count()));
    const auto sum = [&](auto& data) {
      job.meet();
      return comm.all_reduce(data, Op::sum);
    };
    int aborted = 0;
    if (job.rank == 0) {
      unwind_past_buffer(delay, sum);
    } else {
      Summand summand(unmapped_bytes);
      const auto error = failure(sum(summand.data));
      REQUIRE((error ? error == Errc::aborted : summand.holds(job.size)));
      aborted = error ? 1 : 0;
    }
    job.world.all_reduce(one(aborted), Op::sum).get();
    REQUIRE(aborted % (job.size - 1) == 0);
  }
}

TEST_CASE("an all-reduce goes on if no exception passes its last future, or if it owns its buffer", "[two]") {
  const Log log;
  const Job job;
  const auto summand = std::make_shared<Summand>(job.large);
  const auto sum = [&] { return job.world.all_reduce(summand->data, Op::sum); };
  const auto require_goes_on = [&](const auto& submit) {
    if (job.rank == 0) unwind_past(submit);
    job.meet();
    if (job.rank != 0) sum();
    // This waits for the sum, by their buffer.
    REQUIRE(!failure(job.world.all_reduce(summand->data, Op::max)));
    REQUIRE(summand->holds(job.size));
  };

  SECTION("the future is dropped in the ordinary way, before the exception") {
    require_goes_on([&] { return sum().valid(); });
  }
  SECTION("a copy lives outside the try block") {
    Future<void> copy;
    require_goes_on([&] { return copy = sum(); });
  }
  SECTION("it has keep_alive") {
    require_goes_on([&] { return job.world.all_reduce(summand->data, Op::sum, {.keep_alive = summand}); });
  }
  SECTION("a destructor submits and drops it during unwinding") {
    require_goes_on([&] { return AtScopeEnd{sum}; });
  }
  SECTION("a destructor submits it during unwinding, and drops its when_all") {
    require_goes_on([&] { return AtScopeEnd{[&] { when_all(sum()); }}; });
  }
}

TEST_CASE("an exception leaves alone a send that owns its data, and a barrier", "[two]") {
  const Log log;
  const Job job;
  if (job.rank == 0) {
    unwind_past([&] { return job.world.send(pattern(job.large, 1), 1); });
    unwind_past([&] { return when_all(job.world.send(pattern(job.large, 2), 1)); });
    unwind_past([&] {
      const auto data = std::make_shared<Bytes>(pattern(job.large, 3));
      return job.world.send(*data, 1, {.keep_alive = data});
    });
    unwind_past([&] { return job.world.barrier(); });
  }
  job.meet();
  if (job.rank == 1) {
    for (const int seed : {1, 2, 3}) {
      REQUIRE(is_pattern(job.world.recv_message(0, {.timeout = patience}).get().data, job.large, seed));
    }
  }
  if (job.rank != 0) REQUIRE(!failure(job.world.barrier()));
  job.require_usable(job.world);
}

TEST_CASE("an exception withdraws a send that is held back, and its posted receive goes on waiting", "[two]") {
  const Log log;
  const Job job;
  towline::Promise<void> never;
  Bytes data = pattern(job.large, 1);
  const auto received = job.world.recv_message(job.left);
  unwind_past([&] {
    auto sent = job.world.send(data, job.right, {.follows = never.future()});
    job.meet();
    return sent;
  });
  require_waits_for_the_next(job, received, data);
}

TEST_CASE("an exception frees the buffer of a send in mid-transfer, which arrives whole or not at all",
          "[two][defaults]") {
  const Log log;
  const Job job;
  if (job.rank == 0) {
    unwind_past_buffer(2ms, [&](auto& data) {
      job.meet();
      return job.world.send(data, 1);
    });
    job.world.send(Bytes(), 1);
  } else if (job.rank == 1) {
    Summand summand(unmapped_bytes);
    summand.reuse();
    const auto received = job.world.recv(summand.data, 0);
    job.meet();
    require_whole_or_empty(received, summand);
  } else {
    job.meet();
  }
  job.require_usable(job.world);
}

TEST_CASE("an exception frees the buffer of a receive in mid-transfer, and the send still succeeds",
          "[two][defaults]") {
  const Log log;
  const Job job;
  if (job.rank == 0) {
    unwind_past_buffer(2ms, [&](auto& data) {
      job.meet();
      return job.world.recv(data, 1);
    });
    // This gets the empty message if it was too late to give up the large one.
    Summand summand(unmapped_bytes);
    summand.reuse();
    const auto received = job.world.recv(summand.data, 1);
    require_whole_or_empty(received, summand);
  } else if (job.rank == 1) {
    const Summand summand(unmapped_bytes);
    const auto sent = job.world.send(summand.data, 0);
    job.meet();
    REQUIRE(sent.wait_for(patience));
    REQUIRE_NOTHROW(sent.get());
    job.world.send(Bytes(), 0);
  } else {
    job.meet();
  }
  job.require_usable(job.world);
}

TEST_CASE("an exception unwinds a chain whose first link waits for a promise of the same scope") {
  const Log log;
  const Job job;
  std::vector<float> gradient(4);
  const Comm sums = job.world.channel("sums");
  try {
    towline::Promise<void> computed;
    const auto averaged =
        sums.all_reduce(gradient, Op::avg, {.timeout = towline::no_timeout, .follows = computed.future()});
    const auto sent = job.world.channel("archive").send(gradient, job.right, {.follows = averaged});
    throw Interruption();
  } catch (const Interruption&) {
    expect_failure(Errc::aborted, sums.barrier(), {"an exception unwound"});
  }
}

TEST_CASE("a call on a closed channel's name times out the receive that it follows") {
  const Job job;
  job.world.channel("closed").close();
  std::array<int, 1> data{};
  const auto received = job.world.recv(data, job.left, {.tag = 5});
  const auto sent = job.world.channel("closed").send(data, job.right, {.timeout = 20ms, .follows = received});
  expect_failure(Errc::closed, sent, {"world/closed"});
  REQUIRE(received.ready());
  REQUIRE(failure(received) == Errc::timeout);
}
