// Ordering against GPU work: an operation touches its buffers only after its `after` has fired.

#include <unistd.h>

#include <future>
#include <optional>

#include "job.hpp"
#include "operations.hpp"

namespace {

/// An all-reduce whose input a slow kernel has yet to write.
class LateInput {
 public:
  explicit LateInput(const Job& job, Memory memory = Memory::device)
      : job_(job), source_(Memory::pinned, pattern(job.rank, count)), data_(memory, Values(count, -1)) {}

  void produce_on(CUstream stream) {
    hold_.emplace(stream);
    data_.assign_on(stream, source_);
  }

  void submit(towline::After after, const char* channel = "late") {
    done_ = job_.world.channel(channel).all_reduce(data_.all(), Op::sum, {.after = after});
  }

  void expect_it_to_wait() {
    REQUIRE_FALSE(overtakes(done_, *hold_));
    hold_->release();
    done_.get();
    REQUIRE_VALUES(data_, job_.sum_of_patterns(count));
  }

  [[nodiscard]] bool held() const { return hold_ && !hold_->over(); }

 private:
  static constexpr std::size_t count = 1000;

  const Job& job_;
  Array source_;
  Array data_;
  Future<void> done_;
  std::optional<Hold> hold_;
};

}  // namespace

TEST_CASE("every operation waits for the kernels that write its input and clear its output", "[device][direct]") {
  const WarmJob job;
  const gpu::Stream stream;
  for (const auto& [memory, count] : {std::pair(Memory::device, std::size_t{5}),
                                      {Memory::device, job.chunks(1)},
                                      {Memory::pageable, std::size_t{5}}}) {
    for (const Operation& operation : every_operation(job.world, count)) {
      INFO(operation.name << " of " << count << " in " << name_of(memory) << " memory on rank " << job.rank);
      const Array final_in(Memory::pinned, operation.in);
      const Array final_out(Memory::pinned, operation.out_before);
      Array in(memory, pattern(98, operation.in.size()));
      Array out(memory, pattern(99, operation.out_before.size()));

      Hold hold(stream.get());
      in.assign_on(stream.get(), final_in);
      out.assign_on(stream.get(), final_out);
      const Future<void> done = operation.submit(in.all(), out.all(), {.after = stream.get()});
      REQUIRE_FALSE(overtakes(done, hold));
      hold.release();
      done.get();
      REQUIRE_VALUES(out, operation.out_after);
    }
  }
}

TEST_CASE("a message that arrives while its buffer is still being cleared survives", "[device][direct][gates]") {
  const WarmJob job;
  const gpu::Stream stream;
  for (const Memory memory : gpu::every_memory) {
    for (const std::size_t count : {std::size_t{5}, job.chunks(2)}) {
      INFO(count << " values in " << name_of(memory) << " memory");
      const Values message = pattern(job.rank, count);
      const Array zeros(Memory::pinned, Values(count));
      Array in(memory, count);

      Hold hold(stream.get());
      in.assign_on(stream.get(), zeros);
      const Future<void> sent = job.world.send(message, job.next);
      const Future<void> received = job.world.recv(in.all(), job.previous, {.after = stream.get()});
      REQUIRE_FALSE(overtakes(received, hold));
      hold.release();
      when_all(sent, received).get();
      REQUIRE_VALUES(in, pattern(job.previous, count));
    }
  }
}

TEST_CASE("device collectives on one buffer see each other's results, behind a promise and a kernel",
          "[device][gates]") {
  const WarmJob job;
  const std::size_t share = job.chunks(1), count = share * job.size;
  const Array source(Memory::pinned, pattern(job.rank, count));
  Array whole(Memory::device, Values(count, -1)), part(Memory::device, Values(share, -1));
  const gpu::Stream stream;
  for (const bool promise_first : {true, false}) {
    towline::Promise<void> go;
    Hold hold(stream.get());
    whole.assign_on(stream.get(), source);
    job.world.reduce_scatter(whole.all(), part.all(), Op::sum, {.after = stream.get(), .follows = go.future()});
    const auto gathered = job.world.all_gather(part.all(), whole.all(), {.after = towline::immediately});
    if (promise_first) {
      go.set_value();
      REQUIRE_FALSE(overtakes(gathered, hold));
      hold.release();
    } else {
      hold.release();
      REQUIRE_FALSE(gathered.wait_for(15ms));
      go.set_value();
    }
    gathered.get();
    REQUIRE_VALUES(whole, job.sum_of_patterns(count));
  }
}

TEST_CASE("a barrier waits for its stream", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream stream;
  Hold hold(stream.get());
  const Future<void> done = job.world.barrier({.after = stream.get()});
  REQUIRE_FALSE(overtakes(done, hold));
  hold.release();
  done.get();
}

TEST_CASE("device memory waits for the legacy default stream unless told otherwise", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream blocking(CU_STREAM_DEFAULT);
  for (const Memory memory : {Memory::device, Memory::managed, Memory::pool, Memory::mapped}) {
    for (CUstream stream : {CU_STREAM_LEGACY, blocking.get()}) {
      INFO(name_of(memory));
      LateInput input(job, memory);
      input.produce_on(stream);
      input.submit({});
      input.expect_it_to_wait();
    }
  }
}

TEST_CASE("a thread with no context waits for the default stream of the buffer's GPU", "[device][gates]") {
  const gpu::Use use(gpu::second_device());
  const Job job;
  job.warm_up();
  for (const towline::After after : {towline::After(), towline::After(nullptr)}) {
    LateInput input(job);
    input.produce_on(nullptr);
    std::async(std::launch::async, [&] { input.submit(after); }).get();
    input.expect_it_to_wait();
  }
}

TEST_CASE("the null, legacy and per-thread handles name the caller's streams", "[device][gates]") {
  const WarmJob job;
  for (const Memory memory : {Memory::device, Memory::pinned}) {
    for (CUstream stream : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
      INFO(name_of(memory) << " memory, stream " << stream);
      LateInput input(job, memory);
      input.produce_on(stream);
      input.submit(stream);
      input.expect_it_to_wait();
    }
  }
}

TEST_CASE("an event counts as it was recorded at the call", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream stream;
  const gpu::Stream idle;
  for (const Memory memory : {Memory::device, Memory::pageable}) {
    for (const bool destroy : {false, true}) {
      INFO(name_of(memory) << " memory, event " << (destroy ? "destroyed" : "recorded again"));
      LateInput input(job, memory);
      input.produce_on(stream.get());
      std::optional<gpu::Event> event(stream.get());
      input.submit(event->get());
      if (destroy) {
        event.reset();
      } else {
        CU(cuEventRecord, event->get(), idle.get());
      }
      input.expect_it_to_wait();
    }
  }
}

TEST_CASE("an event that was never recorded has fired", "[device][gates]") {
  const WarmJob job;
  const gpu::Event event;
  const Array data(Memory::device, pattern(job.rank, 10));
  job.world.all_reduce(data.all(), Op::sum, {.after = event.get()}).get();
  REQUIRE_VALUES(data, job.sum_of_patterns(10));
}

TEST_CASE("a stream or an event of another GPU gates a buffer", "[device][gates]") {
  const WarmJob job;
  std::optional<gpu::Use> second(gpu::second_device());
  job.warm_up();
  const gpu::Stream stream;
  const gpu::Event event;
  second.reset();

  for (const bool by_event : {false, true}) {
    LateInput input(job, Memory::managed);
    second.emplace(gpu::second_device());
    input.produce_on(stream.get());
    CU(cuEventRecord, event.get(), stream.get());
    second.reset();
    input.submit(by_event ? towline::After(event.get()) : towline::After(stream.get()));
    input.expect_it_to_wait();
  }
}

TEST_CASE("a stream may be destroyed after the call", "[device][gates]") {
  const WarmJob job;
  LateInput input(job);
  {
    const gpu::Stream stream;
    input.produce_on(stream.get());
    input.submit(stream.get());
  }
  input.expect_it_to_wait();
}

TEST_CASE("messages match in submission order, whichever is ready first on the GPU", "[device][direct][gates]") {
  const WarmJob job;
  const gpu::Stream slow;
  for (const std::size_t count : {std::size_t{5}, job.chunks(1)}) {
    const Array source(Memory::pinned, pattern(job.rank, count));
    Array late(Memory::device, count);
    const Array ready(Memory::device, pattern(job.rank + 50, count));
    const Array first(Memory::device, count);
    const Array second(Memory::device, count);

    Hold hold(slow.get());
    late.assign_on(slow.get(), source);
    const gpu::Event event(slow.get());
    std::vector<Future<void>> done{job.world.send(late.all(), job.next, {.after = event.get()}),
                                   job.world.send(ready.all(), job.next, {.after = towline::immediately}),
                                   job.world.recv(first.all(), job.previous),
                                   job.world.recv(second.all(), job.previous)};
    REQUIRE_FALSE(overtakes(done[0], hold));
    hold.release();
    when_all(done).get();
    REQUIRE_VALUES(first, pattern(job.previous, count));
    REQUIRE_VALUES(second, pattern(job.previous + 50, count));
  }
}

TEST_CASE("a transfer runs beside kernels that it was not told to wait for", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream stream;
  const std::size_t count = job.chunks(4);
  const Array out(Memory::device, pattern(job.rank, count));
  const Array in(Memory::device, count);

  const auto pass_beside = [&](CUstream busy, const std::function<Future<void>()>& submit_first) {
    const Future<void> earlier = submit_first ? submit_first() : Future<void>();
    const Hold hold(busy);
    (earlier.valid() ? earlier : job.pass(out, in, {.after = towline::immediately})).get();
    if (gpu::streams_are_independent()) REQUIRE_FALSE(hold.over());
  };
  pass_beside(CU_STREAM_LEGACY, {});
  pass_beside(CU_STREAM_LEGACY, [&] { return job.pass(out, in); });
  pass_beside(stream.get(), [&] { return job.pass(out, in, {.after = stream.get()}); });
  REQUIRE_VALUES(in, pattern(job.previous, count));
}

TEST_CASE("an event that fires late holds up no operation on another event", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream slow_stream;
  const gpu::Stream quick_stream;
  LateInput slow(job);
  LateInput quick(job);
  slow.produce_on(slow_stream.get());
  quick.produce_on(quick_stream.get());
  slow.submit(gpu::Event(slow_stream.get()).get(), "slow");
  quick.submit(gpu::Event(quick_stream.get()).get(), "quick");

  quick.expect_it_to_wait();
  if (gpu::streams_are_independent()) REQUIRE(slow.held());
  slow.expect_it_to_wait();
}

TEST_CASE("a gate is seen to fire among hundreds that have not", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream slow_stream;
  const gpu::Stream quick_stream;
  const std::array out{job.rank};
  std::vector<Future<void>> done(400);
  Hold slow(slow_stream.get());
  Hold quick(quick_stream.get());
  for (Future<void>& sent : done) sent = job.world.send(out, job.next, {.tag = 1, .after = slow_stream.get()});
  done.push_back(job.world.send(out, job.next, {.after = quick_stream.get()}));
  const auto first = job.world.recv_message(job.previous);
  REQUIRE_FALSE(overtakes(done.back(), quick));
  quick.release();
  REQUIRE(first.get().data.size() == sizeof out);
  if (gpu::streams_are_independent()) REQUIRE_FALSE(slow.over());
  slow.release();
  for (int i = 0; i < 400; ++i) done.emplace_back(job.world.recv_message(job.previous, {.tag = 1}));
  when_all(done).get();
}

TEST_CASE("a gated receive can be cancelled", "[device][gates]") {
  const WarmJob job;
  const gpu::Stream stream;
  const Array in(Memory::device, pattern(1, 10));
  const Hold hold(stream.get());
  const auto received = job.world.recv(in.all(), job.previous, {.after = stream.get()});
  REQUIRE(received.cancel());
  expect_error(Errc::cancelled, [&] { received.get(); });
  job.world.barrier().get();  // A neighbour that left early would fail the receive first.
}

TEST_CASE("a send that is still gated at shutdown is delivered", "[device][gates]") {
  const gpu::Use use;
  const gpu::Stream stream;
  const Values message = pattern(1, 100);
  const Array source(Memory::pinned, message);
  Array out(Memory::device, message.size());
  Job job;
  job.warm_up();

  Values in(message.size());
  const Hold hold(stream.get(), job.rank == 0 ? 100ms : 0ms);
  out.assign_on(stream.get(), source);
  const Future<void> sent = job.world.send(out.all(), job.next, {.after = stream.get()});
  const Future<void> received = job.world.recv(in, job.previous);
  // Rank 0 leaves as soon as it has its own message, which with company is before its send can start.
  received.get();
  job.runtime.shutdown();
  sent.get();
  REQUIRE(in == message);
}

TEST_CASE("a gate that never fires is named in the report and in the error", "[device][long-hold]") {
  Log log;
  WarmJob job({.report_after = 200ms});
  const gpu::Stream stream;
  const gpu::Stream idle;
  const int stuck = job.size - 1;
  const Array data(Memory::device, pattern(job.rank, 100));
  const std::string blame = "rank " + std::to_string(stuck) + " waits for its GPU";
  {
    const Hold hold(stream.get(), job.rank == stuck ? 60s : 0s);
    const towline::Options options{.after = job.rank == stuck ? stream.get() : idle.get(), .timeout = 1200ms};
    const Future<void> done = job.world.channel("layer 3").all_reduce(data.all(), Op::sum, options);
    if (job.rank == stuck) {
      const auto pending = job.runtime.pending();
      REQUIRE(pending.size() == 1);
      REQUIRE(pending[0].state == "gated");
    }
    expect_error(Errc::timeout, [&] { done.get(); }, {"layer 3", "all_reduce", blame});
    job.world.barrier().get();
  }
  // The gate has fired now, and the failed operation must not come back to life.
  job.warm_up();
  if (job.rank == stuck) REQUIRE_VALUES(data, pattern(job.rank, 100));
  job.runtime.shutdown();
  REQUIRE(log.has(blame));
}

#ifdef STATUS_PROGRAM
TEST_CASE("towline-status names a gate that has not fired", "[device][long-hold]") {
  const WarmJob job;
  const gpu::Stream stream;
  Hold hold(stream.get(), 20s);
  const auto barrier = job.world.barrier({.after = stream.get()});
  job.world.channel("submitted").barrier().get();
  const std::string command =
      "'" STATUS_PROGRAM "' --after 0 " + std::to_string(getpid()) + " | grep -q 'waits for its GPU'";
  CHECK(std::system(command.c_str()) == 0);
  job.world.channel("asked").barrier().get();
  hold.release();
  barrier.get();
}
#endif
