// A GPU, a driver or a peer that stands still holds up only the work that needs it.

#include <unistd.h>

#include <csignal>
#include <future>
#include <optional>
#include <thread>

#include "job.hpp"

namespace {

/// Small and large messages and collectives on host memory, none of which may take long.
void expect_host_traffic(const Job& job) {
  const towline::Comm host = job.world.channel("host");
  for (const std::size_t count : {std::size_t{5}, job.chunks(2)}) {
    const Values out = pattern(job.rank, count);
    Values in(count);
    Values sum = out;
    const auto done = when_all(host.send(out, job.next), host.recv(in, job.previous), host.all_reduce(sum, Op::sum));
    CHECK(done.wait_for(gpu::simulated() ? 10s : 2s));
    done.get();
    REQUIRE(in == pattern(job.previous, count));
    REQUIRE(sum == job.sum_of_patterns(count));
  }
}

/// Holds a stream, with another thread in `cuMemFree` behind it. Calls about streams and events may block meanwhile.
class BlockedDriver {
 public:
  explicit BlockedDriver(CUstream stream) : hold_(stream) {}
  BlockedDriver(const BlockedDriver&) = delete;
  ~BlockedDriver() { hold_.release(); }

  void block() {
    freeing_ = std::async(std::launch::async, [this] { doomed_.reset(); });
    do {
      std::this_thread::sleep_for(20ms);
    } while (gpu::simulated() && gpu::counts().frees_waiting == 0 && !hold_.over());
  }
  [[nodiscard]] bool over() const { return hold_.over(); }

 private:
  std::optional<Array> doomed_{std::in_place, Memory::device, 1};
  Hold hold_;
  std::future<void> freeing_;
};

}  // namespace

TEST_CASE("host traffic and answers go on while the driver blocks behind a free", "[device][isolation]") {
  const WarmJob job;
  const gpu::Stream stream;
  const std::size_t count = job.chunks(20);
  const Array out(Memory::device, pattern(job.rank, count));
  const Array in(Memory::device, count);
  towline::Promise<void> blocked;
  Future<void> gated;
  Future<void> copying;
  {
    BlockedDriver driver(stream.get());
    gated = job.world.channel("gated").barrier({.after = stream.get()});
    copying = job.pass(out, in, {.after = towline::immediately, .follows = blocked.future()});
    if (job.rank == 0) driver.block();
    job.world.barrier().get();
    blocked.set_value();
    copying.wait_for(20ms);  // Time for its chunks to take all the room that they can.

    expect_host_traffic(job);
    if (job.rank == 1) {
      const auto asking = job.world.channel("asking").barrier({.timeout = 50ms});
      expect_error(Errc::timeout, [&] { asking.get(); }, {"rank 0 never submitted it"});
    }
    job.world.barrier().get();
    if (gpu::streams_are_independent()) CHECK_FALSE(driver.over());
  }
  when_all(gated, copying).get();
  REQUIRE_VALUES(in, pattern(job.previous, count));
}

TEST_CASE("an aborted transfer ends only once its copies have let go", "[device][isolation][simulator]") {
  const WarmJob job({.log_level = towline::LogLevel::off});
  const gpu::Stream stream;
  for (const bool uploads : {false, true}) {
    const towline::Comm doomed = job.world.channel(uploads ? "uploads" : "downloads");
    const std::size_t count = job.chunks(40);
    const Array out(uploads ? Memory::pageable : Memory::device, pattern(job.rank, count));
    const Array in(uploads ? Memory::device : Memory::pageable, count);
    const towline::Options at_once{.after = towline::immediately};
    Future<void> on_gpu;
    Future<void> on_host;
    {
      BlockedDriver driver(stream.get());
      driver.block();
      (uploads ? on_host : on_gpu) = doomed.send(out.all(), job.next, at_once);
      (uploads ? on_gpu : on_host) = doomed.recv(in.all(), job.previous, at_once);
      while (gpu::counts().blocked_calls == 0 && !driver.over()) std::this_thread::sleep_for(1ms);
      job.world.barrier().get();
      doomed.abort("on purpose");
      CHECK_FALSE((on_gpu.wait_for(50ms) && !driver.over()));
      job.world.barrier().get();
    }
    when_all(on_gpu, on_host).wait();
    for (const Array* array : {&in, &out}) REQUIRE(DRIVER(simulator_work_queued_on)(array->all().data()) == 0);
  }
}

TEST_CASE("an upload does not wait behind a copy within the GPU", "[device][isolation]") {
  const WarmJob job;
  const gpu::Stream stream;
  const std::size_t count = job.chunks(20);
  const Array own(Memory::device, pattern(1, count));
  const Array gathered(Memory::device, count);
  const Array small(Memory::device, 5);
  const Array large(Memory::device, job.chunks(2));
  const Values few = pattern(job.rank, 5);
  const Values many = pattern(job.rank, job.chunks(2));
  const towline::Options at_once{.after = towline::immediately};
  Future<void> copied;
  {
    const Hold kernel(stream.get(), Hold::Width::whole_gpu);
    kernel.wait_until_begun();
    copied = job.world.subgroup(std::array{job.rank}, "alone").all_gather(own.all(), gathered.all(), at_once);
    copied.wait_for(20ms);
    when_all(job.world.send(few, job.next), job.world.recv(small.all(), job.previous, at_once),
             job.world.send(many, job.next), job.world.recv(large.all(), job.previous, at_once))
        .get();
    if (gpu::streams_are_independent()) CHECK_FALSE(kernel.over());
    if (gpu::streams_are_independent() && gpu::simulated()) CHECK_FALSE(copied.ready());
  }
  copied.get();
  REQUIRE_VALUES(gathered, pattern(1, count));
  REQUIRE_VALUES(small, pattern(job.previous, 5));
  REQUIRE_VALUES(large, pattern(job.previous, job.chunks(2)));
}

TEST_CASE("a frozen peer keeps no other from the pinned memory", "[.][frozen-peer]") {
  const WarmJob job({.chunk_bytes = 16 << 10, .pinned_bytes = 2 * 3 * (16 << 10)});
  REQUIRE(job.size == 3);
  const std::size_t count = job.chunks(8);
  const Array stalled(Memory::device, pattern(job.rank, count));
  const Array healthy(Memory::device, pattern(job.rank, count));
  std::array frozen{static_cast<int>(getpid())};
  job.world.broadcast(frozen, 1).get();

  // Rank 0 reduces with rank 1, so each chunk that it pulls takes a pinned slot.
  towline::Promise<void> go;
  Future<void> late;
  if (job.rank != 2) {
    const towline::Comm pair = job.world.subgroup(std::array{0, 1}, "stalled");
    late = pair.all_reduce(stalled.all(), Op::sum, {.after = towline::immediately, .follows = go.future()});
  }
  if (job.rank == 1) go.set_value();
  job.world.barrier().get();
  job.world.barrier().get();
  const towline::Comm others = job.rank != 1 ? job.world.subgroup(std::array{0, 2}, "healthy") : job.world;
  if (job.rank != 1) others.barrier().get();  // Neither needs rank 1 any more.
  if (job.rank == 0) {
    REQUIRE(kill(frozen[0], SIGSTOP) == 0);
    std::this_thread::sleep_for(50ms);
    go.set_value();
    late.wait_for(50ms);
  }
  if (job.rank != 1) {
    const auto done = others.all_reduce(healthy.all(), Op::max);
    CHECK(done.wait_for(10s));
    if (job.rank == 0) REQUIRE(kill(frozen[0], SIGCONT) == 0);
    done.get();
  }
  if (job.rank != 2) late.get();
}

TEST_CASE("a receive on an aborted channel does not wait for a frozen sender whose GPU has not begun",
          "[.][frozen-peer]") {
  const WarmJob job({.log_level = towline::LogLevel::off});
  const gpu::Stream stream;
  const Array data(Memory::device, pattern(job.rank, 2));
  const towline::Comm doomed = job.world.channel("doomed");
  const Hold kernel(stream.get());
  const auto send = [&] { return doomed.send(data.all(), 0, {.after = stream.get()}); };
  const Future<void> early = job.rank == 1 ? when_all(send(), send()) : Future<void>();
  const Future<void> matched = job.rank == 0 ? Future<void>(doomed.recv(data.all(), 1)) : Future<void>();
  std::array frozen{static_cast<int>(getpid())};
  job.world.broadcast(frozen, 1).get();
  job.world.barrier().get();
  if (job.rank == 0) {
    REQUIRE(kill(frozen[0], SIGSTOP) == 0);
    doomed.abort("on purpose");
    expect_error(Errc::aborted, [&] { doomed.barrier().get(); });
    expect_error(Errc::aborted, [&] { doomed.recv(data.all(), 1).get(); });
    CHECK(matched.wait_for(10s));
    REQUIRE(kill(frozen[0], SIGCONT) == 0);
  }
  if (job.rank < 2) expect_error(Errc::aborted, [&] { (job.rank == 0 ? matched : early).get(); });
  job.world.barrier().get();
  REQUIRE_VALUES(data, pattern(job.rank, 2));
}

TEST_CASE("host operations work when the pointer query fails, and no other memory passes for the host's",
          "[.][faults]") {
  const WarmJob job({.log_level = towline::LogLevel::off});
  for (const CUresult error : {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_DEINITIALIZED}) {
    for (const Memory memory : gpu::every_memory) {
      INFO(name_of(memory) << " memory, error " << error);
      const Array data(memory, pattern(job.rank, 100));
      const towline::Comm channel = job.world.channel(name_of(memory) + std::to_string(error));
      if (job.rank == 0) DRIVER(simulator_fail_call)(GPU_SYMBOL(cuPointerGetAttributes), 1, error);
      const auto done = channel.all_reduce(data.all(), Op::sum);
      if (memory == Memory::pageable || memory == Memory::pinned) {
        done.get();
        REQUIRE_VALUES(data, job.sum_of_patterns(100));
      } else {
        expect_error(Errc::cuda, [&] { done.get(); }, {"cuPointerGetAttributes", gpu::message_of(error)});
      }
      job.world.barrier().get();
    }
  }
}

TEST_CASE("a rank whose GPU is poisoned can tell the others", "[.][faults]") {
  const WarmJob job;
  const gpu::Stream stream;
  const Array source(Memory::pinned, pattern(0, 100));
  Array data(Memory::device, 100);
  if (job.rank == 0) {
    DRIVER(simulator_fault_copy)(1);
    data.assign_on(stream.get(), source);
    REQUIRE(DRIVER(cuStreamSynchronize)(stream.get()) == CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  CHECK_NOTHROW(expect_host_traffic(job));
  DRIVER(simulator_heal)();
}
