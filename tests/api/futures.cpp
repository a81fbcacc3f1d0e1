// One future: waiting for it, its value, its continuations, and coroutines.

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "api/gate.hpp"

namespace {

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
