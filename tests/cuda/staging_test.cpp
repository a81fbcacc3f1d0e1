// The way of device data through the host: how often it is copied, and in which order small messages come.

#include "job.hpp"

namespace {

using simulator::Way;

/// How often each byte went to and from pinned memory, and then to and from a shared slot.
using Copies = std::array<int, 4>;

class Counted : public Array {
 public:
  explicit Counted(const Values& values) : Array(Memory::device, values) {
    DRIVER(simulator_count_copies)(all().data());
  }

  [[nodiscard]] Copies copies() const {
    const auto of = [this](Way way) { return DRIVER(simulator_copies_of)(all().data(), way); };
    return {of(Way::to_pinned), of(Way::from_pinned), of(Way::to_registered), of(Way::from_registered)};
  }
};

void expect_copies(const Job& job, bool sender_reaches_slots, bool receiver_reaches_slots) {
  const std::size_t count = job.chunks(9);
  const Counted out(pattern(job.rank, count));
  const Counted in(Values(count, -1));
  job.pass(out, in).get();
  CHECK(out.copies() == (sender_reaches_slots ? Copies{0, 0, 1, 0} : Copies{1, 0, 0, 0}));
  CHECK(in.copies() == (receiver_reaches_slots ? Copies{0, 0, 0, 1} : Copies{0, 1, 0, 0}));
  REQUIRE_VALUES(in, pattern(job.previous, count));
}

bool shares_memory(const Job& job, int peer) { return job.runtime.paths().at(peer).shared_memory; }

}  // namespace

TEST_CASE("within a node each byte goes from its GPU to a slot, and from there to the next GPU",
          "[device][simulator]") {
  const WarmJob job;
  expect_copies(job, shares_memory(job, job.next), shares_memory(job, job.previous));
}

TEST_CASE("a reduction takes its peer's bytes from the slot that their GPU wrote", "[device][simulator]") {
  const WarmJob job;
  if (job.size != 2 || !shares_memory(job, job.next)) {
    SUCCEED("it is about two ranks that share memory");
    return;
  }
  const std::size_t count = job.chunks(9);
  const Counted data(pattern(job.rank, count));
  job.world.reduce(data.all(), Op::sum, 0).get();
  CHECK(data.copies() == (job.rank == 0 ? Copies{1, 1, 0, 0} : Copies{0, 0, 1, 0}));
  if (job.rank == 0) REQUIRE_VALUES(data, job.sum_of_patterns(count));
}

TEST_CASE("a rank that cannot register the slots says so, and goes through pinned memory", "[.][faults]") {
  const gpu::Use use;
  const std::int64_t registered = gpu::counts().registered_bytes;
  Log log;
  Job job;
  // Where there are several, the last fails, after others have succeeded.
  if (job.rank == 0) DRIVER(simulator_fail_call)(GPU_SYMBOL(cuMemHostRegister), job.size, CUDA_ERROR_NOT_SUPPORTED);
  expect_copies(job, job.rank != 0, job.rank != 0);
  if (job.rank == 0) CHECK(gpu::counts().registered_bytes == registered);
  job.runtime.shutdown();
  CHECK(log.has("cuMemHostRegister failed with CUDA_ERROR_NOT_SUPPORTED") == (job.rank == 0));
  DRIVER(simulator_heal)();
}

TEST_CASE("small device sends wait for their receives, and bring what their stream wrote", "[device][staging]") {
  const WarmJob job;
  const gpu::Stream stream;
  const std::size_t most = job.runtime.config().eager_bytes / sizeof(std::int32_t);
  for (const std::size_t count : {std::size_t{2}, most}) {
    const Array out(Memory::device, count);
    const Array in(Memory::device, count);
    for (int seed = 0; seed < 3; ++seed) {
      gpu::fill_on(stream.get(), out, 3 * job.rank + seed);
      const Future<void> sent = job.world.send(out.all(), job.next, {.after = stream.get(), .timeout = 10s});
      CHECK_FALSE(sent.wait_for(5ms));
      job.world.barrier().get();
      when_all(sent, job.world.recv(in.all(), job.previous)).get();
      REQUIRE_VALUES(in, pattern(3 * job.previous + seed, count));
    }
  }
  const Array sum(Memory::device, pattern(job.rank, 2));
  job.world.all_reduce(sum.all(), Op::sum).get();
  REQUIRE_VALUES(sum, job.sum_of_patterns(2));
}

TEST_CASE("small device messages beyond the credit keep their order", "[device][staging]") {
  const WarmJob job({.credit_bytes = 2048});
  constexpr std::size_t messages = 60;
  const Array out(Memory::device, pattern(job.rank, 2 * messages));
  const Array in(Memory::device, 2 * messages);
  std::vector<Future<void>> done;
  for (std::size_t i = 0; i < messages; ++i) done.push_back(job.world.send(out.slice(2 * i, 2), job.next));
  job.world.barrier().get();
  for (std::size_t i = 0; i < messages; ++i) done.emplace_back(job.world.recv(in.slice(2 * i, 2), job.previous));
  when_all(done).get();
  REQUIRE_VALUES(in, pattern(job.previous, 2 * messages));
}

TEST_CASE("shutdown keeps a sent message for a device receive, and fails a device send that still waits",
          "[device][staging][long-hold]") {
  const gpu::Use use;
  const gpu::Stream stream;
  const Array out(Memory::device, pattern(1, 2));
  const Array in(Memory::device, 2);
  Job job({.log_level = towline::LogLevel::off});
  job.warm_up();
  job.world.send(pattern(1, 2), job.next).get();
  {
    towline::Promise<void> never;
    const gpu::Hold kernel(stream.get(), 20s);
    const std::array waiting{job.world.send(out.all(), job.next, {.after = stream.get()}),
                             job.world.send(out.all(), job.next, {.after = stream.get(), .follows = never.future()})};
    job.world.barrier().get();
    job.runtime.shutdown();
    REQUIRE_FALSE(kernel.over());
    for (const Future<void>& sent : waiting) expect_error(towline::Errc::peer_left, [&] { sent.get(); });
  }
  job.world.recv(in.all(), job.previous).get();
  REQUIRE_VALUES(in, pattern(1, 2));
  expect_error(towline::Errc::shutdown, [&] { job.world.recv(in.all(), job.previous).get(); });
}
