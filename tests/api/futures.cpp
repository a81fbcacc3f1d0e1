// Futures: waiting, continuations, coroutines, combining and owned data.

#include <malloc.h>

#include <array>
#include <atomic>
#include <deque>
#include <latch>
#include <mutex>
#include <random>
#include <stdexcept>
#include <thread>

#include <towline/mpi.hpp>

#include "api/job.hpp"

namespace {

/// A future that stays pending until the test opens it: a message from this rank to itself.
class Gate {
 public:
  explicit Gate(const Job& job)
      : comm_(job.world.channel("gates")), tag_(next_tag++), future_(comm_.recv_message(job.rank, {.tag = tag_})) {}

  [[nodiscard]] const Future<Message>& future() const { return future_; }
  void open(std::size_t bytes = 0) const { comm_.send(pattern(bytes, 0), comm_.rank(), {.tag = tag_}); }

 private:
  static inline std::atomic<int> next_tag = 0;
  Comm comm_;
  int tag_;
  Future<Message> future_;
};

std::size_t length(const Message& message) { return message.data.size(); }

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

/// A value that knows whether it is a copy.
struct Original {
  Original() = default;
  Original(const Original& /*other*/) : copied(true) {}
  Original(Original&&) = default;
  bool copied = false;
};

Future<Original> forward_awaited(Future<Original> future) { co_return co_await std::move(future); }

Future<int> pass_around(Comm comm, int left, int right, int rounds) {
  int value = comm.rank();
  for (int round = 0; round < rounds; ++round) {
    const auto owner = std::make_shared<int>(value);
    const auto sent = comm.send(one(*owner), right, {.tag = round, .keep_alive = owner});
    const Status status = co_await comm.recv(
        one(value), left, {.tag = round, .timeout = 60s, .label = "longer than a short string", .keep_alive = owner});
    ensure(status.source == left && status.tag == round, "the status is the message's");
    co_await sent;
  }
  co_return value;
}

Future<void> store(Future<int> future, int* target) { *target = co_await future; }

Future<Errc> code_of(Future<void> future) {
  try {
    co_await future;
  } catch (const towline::Error& error) {
    co_return error.code();
  }
  throw std::logic_error("it succeeded");
}

}  // namespace

TEST_CASE("a finished operation can be waited for again, from any thread and any copy") {
  const Job job;
  const Gate gate(job);
  const Future<Message>& future = gate.future();
  on_threads(8, [&](int thread) {
    if (thread == 7) gate.open(100);
    ensure(is_pattern(future.get().data, 100, 0), "a reference gives the value");
    ensure(is_pattern(Future(future).get().data, 100, 0), "a temporary copy gives the value");
  });
  future.wait();
  REQUIRE(future.wait_for(0s));
  REQUIRE(is_pattern(future.get().data, 100, 0));
  REQUIRE(&future.get() == &future.get());
}

TEST_CASE("the only future of a value gives it up without a copy, and one of several does not") {
  const Job job;
  const auto make = [&] { return job.world.barrier().then([] { return Original(); }); };
  for (int round = 0; round < 100; ++round) {
    REQUIRE_FALSE(make().get().copied);
    REQUIRE_FALSE(forward_awaited(make()).get().copied);
  }
  const Future<Original> kept = make();
  REQUIRE(Future(kept).get().copied);
  REQUIRE(forward_awaited(kept).get().copied);
}

TEST_CASE("continuations follow a send and a receive, whether attached early or late") {
  const Job job;
  int got = -1;
  const auto received = job.world.recv(one(got), job.left);
  const auto early = received.then([&](const Status& status) { return got + status.source; });
  job.meet();
  const auto sent = job.world.send(one(job.rank), job.right);
  REQUIRE(sent.then([] { return std::string("sent"); }).get() == "sent");
  REQUIRE(early.get() == 2 * job.left);
  REQUIRE(received.then([](Status status) { return status.bytes; }).get() == sizeof got);
}

TEST_CASE("a continuation's future is unwrapped, and its value may be move-only") {
  const Job job;
  const Gate outer(job);
  const Gate inner(job);
  const Future<Message> unwrapped = outer.future().then([&](const Message&) { return inner.future(); });
  outer.open(1);
  REQUIRE_FALSE(unwrapped.wait_for(5ms));
  inner.open(2);
  auto owned = unwrapped.then([one = std::make_unique<int>(1)](const Message& message) {
    return std::make_unique<std::size_t>(*one + length(message));
  });
  const std::unique_ptr<std::size_t> taken = std::move(owned).get();
  REQUIRE(*taken == 3);
  REQUIRE(length(inner.future().get()) == 2);
  expect_failure(Errc::invalid_argument, unwrapped.then([](const Message&) { return Future<void>(); }), {"empty"});
}

TEST_CASE("a continuation may take its value by rvalue reference, and move from it") {
  const Job job;
  job.world.send(pattern(5, 1), job.rank);
  const auto take = [](Message&& message) { return std::move(message.data); };
  REQUIRE(is_pattern(job.world.recv_message(job.rank).then(take).get(), 5, 1));
}

TEST_CASE("a future that a continuation returns may borrow its value and captures") {
  const Job job;
  const Gate outer(job);
  const Gate inner(job);
  auto captured = std::make_shared<int>();
  const std::weak_ptr<int> watched = captured;
  const auto done =
      outer.future().then([&inner, captured = std::move(captured)](const Message&) { return inner.future(); });
  outer.open();
  REQUIRE(!done.wait_for(100ms));
  REQUIRE(!watched.expired());
  inner.open();
  done.get();
}

TEST_CASE("a coroutine's locals are gone when its future is ready") {
  const Job job;
  const Gate gate(job);
  std::atomic<bool> gone = false;
  const auto coroutine = [](Future<Message> awaited, std::atomic<bool>* flag) -> Future<int> {
    const auto linger = [](std::atomic<bool>* target) {
      std::this_thread::sleep_for(20ms);
      *target = true;
    };
    const std::unique_ptr<std::atomic<bool>, decltype(linger)> local(flag, linger);
    co_await awaited;
    co_return 1;
  };
  const Future<int> result = coroutine(gate.future(), &gone);
  gate.open();
  REQUIRE(result.get() == 1);
  REQUIRE(gone);
}

TEST_CASE("an error skips then, reaches on_ready, and keeps its type") {
  const Job job;
  const Gate gate(job);
  std::atomic<bool> ran = false;
  const auto skipped = gate.future().then(length).then([&](std::size_t) { ran = true; });
  const auto handled = skipped.on_ready([](const Future<void>& future) { return failure(future); });
  REQUIRE_FALSE(skipped.cancel());
  REQUIRE(gate.future().cancel());
  REQUIRE(handled.get() == Errc::cancelled);
  expect_failure(Errc::cancelled, skipped);
  REQUIRE_FALSE(ran);

  const auto thrown = job.world.barrier().then([] { throw std::out_of_range("mine"); }).then([&] { ran = true; });
  REQUIRE_THROWS_AS(thrown.get(), std::out_of_range);
  REQUIRE_THROWS_AS(job.world.barrier().then([&] { return Future(thrown); }).get(), std::out_of_range);
  REQUIRE_FALSE(ran);
}

TEST_CASE("an empty future or Comm says that it is empty") {
  const Future<void> future;
  REQUIRE_FALSE(future.valid());
  expect_error(Errc::invalid_argument, [&] { future.get(); }, {"empty"});
  expect_error(Errc::invalid_argument, [&] { future.cancel(); }, {"empty"});
  expect_error(Errc::invalid_argument, [&] { future.then([] {}); }, {"empty"});
  expect_error(Errc::invalid_argument, [&] { when_all(future).get(); }, {"empty"});
  expect_error(Errc::invalid_argument, [&] { when_any(future).get(); }, {"empty"});
  expect_error(Errc::invalid_argument, [] { Comm().barrier(); }, {"empty"});
  expect_error(Errc::invalid_argument, [] { return Comm().rank(); }, {"empty"});
  expect_error(Errc::invalid_argument, [] { return Comm().channel("a"); }, {"empty"});
}

TEST_CASE("an executor chooses where a continuation runs") {
  using Task = std::function<void()>;
  struct Inbox {
    void operator()(Task posted) {
      const std::scoped_lock lock(mutex);
      task = std::move(posted);
    }
    Task take() {
      const std::scoped_lock lock(mutex);
      return std::exchange(task, nullptr);
    }
    std::mutex mutex;
    Task task;
  };
  const Job job;
  const auto where = [] { return std::this_thread::get_id(); };
  const Future<void> done = job.world.barrier();

  Inbox inbox;
  const auto ran_on = done.then(inbox, where);
  Task task;
  REQUIRE(eventually([&] { return static_cast<bool>(task = inbox.take()); }));
  REQUIRE_FALSE(ran_on.ready());
  task();
  REQUIRE(ran_on.get() == std::this_thread::get_id());

  const std::function<void(Task)> forgetful = [](const Task&) {};
  const std::function<void(Task)> full = [](const Task&) { throw std::length_error("full"); };
  expect_failure(Errc::cancelled, done.then(forgetful, where));
  REQUIRE_THROWS_AS(done.then(full, where).get(), std::length_error);
}

TEST_CASE("coroutines await operations and return futures") {
  const Job job;
  const int rounds = 20 * job.size + 1;
  int value = -1;
  store(pass_around(job.world, job.left, job.right, rounds), &value).get();
  REQUIRE(value == job.left);

  const Gate gate(job);
  const auto caught = code_of(gate.future());
  REQUIRE_FALSE(caught.ready());
  gate.future().cancel();
  REQUIRE(caught.get() == Errc::cancelled);
  REQUIRE_THROWS_AS(code_of(job.world.barrier()).get(), std::logic_error);
}

TEST_CASE("when_all waits for every future, and holds the first error in its list") {
  const Job job;
  REQUIRE(when_all(std::vector<Future<void>>()).ready());
  const Gate slow(job);
  const Gate first(job);
  const Gate second(job);
  const auto thrown = first.future().then([](const Message&) { throw std::out_of_range("first"); });
  const auto all = when_all(slow.future(), thrown, second.future(), slow.future());
  second.future().cancel();
  first.open();
  thrown.wait();
  REQUIRE_FALSE(all.wait_for(5ms));
  slow.open();
  REQUIRE_THROWS_AS(all.get(), std::out_of_range);
}

TEST_CASE("when_any gives the index of a ready future, failed or not") {
  const Job job;
  const std::array gates{Gate(job), Gate(job), Gate(job)};
  const auto any = when_any(std::deque{gates[0].future(), gates[1].future(), gates[2].future()});
  REQUIRE_FALSE(any.wait_for(5ms));
  gates[2].open();
  REQUIRE(any.get() == 2);
  gates[1].future().cancel();
  REQUIRE(when_any(gates[0].future(), gates[1].future()).get() == 1);
  REQUIRE_FALSE(gates[0].future().ready());
  gates[0].open(5);
  REQUIRE(length(gates[0].future().get()) == 5);
  expect_error(Errc::invalid_argument, [] { when_any(std::vector<Future<void>>()); }, {"when_any"});
}

TEST_CASE("a future that loses race after race holds no memory for them", "[long]") {
  const Job job;
  const Gate stop(job);
  const auto patient = when_any(stop.future());
  const auto heap_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const auto any = when_any(stop.future(), job.world.recv_message(job.rank));
      job.world.send(Bytes(), job.rank).get();
      ensure(any.get() == 1, "the message wins");
    }
    return mallinfo2().uordblks;
  };
  const std::size_t before = heap_after(500);
  // A race that was kept would take about 100 bytes. The threads' caches of free blocks swing by up to 200 KB.
  REQUIRE(heap_after(20'000) < before + 500'000);
  stop.open();
  REQUIRE(patient.get() == 0);
}

TEST_CASE("no continuation is lost when its future completes while when_any clears old races off it") {
  struct Saboteur final : towline::detail::Task {
    explicit Saboteur(Future<void> victim) : future(std::move(victim)) {}
    void run() noexcept override {}
    [[nodiscard]] bool obsolete() const noexcept override { return future.cancel(); }
    Future<void> future;
  };
  const Job job;
  const Gate gate(job);
  const auto continued = gate.future().on_ready([](const Future<Message>&) {});
  towline::detail::state_of(gate.future()).attach(new Saboteur(gate.future()));
  REQUIRE(when_any(gate.future()).wait_for(patience));
  REQUIRE(continued.wait_for(patience));
}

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
