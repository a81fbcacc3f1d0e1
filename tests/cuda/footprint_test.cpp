// What Towline takes from the GPU and from the program: contexts, pinned memory, synchronisation and captures.

#include <sched.h>

#include <cstdlib>
#include <future>
#include <optional>

#include "job.hpp"
#include "operations.hpp"

namespace {

void reduce_on_host(const Job& job) {
  Values values = pattern(job.rank, job.chunks(2));
  job.world.all_reduce(values, Op::sum).get();
  REQUIRE(gpu::difference(values, job.sum_of_patterns(values.size())) == "none");
}

}  // namespace

// The cases tagged [fresh] run in this order in a process of their own, since nothing undoes cuInit.

TEST_CASE("a program that uses only host memory gets no context", "[.][fresh]") {
  const Job job;
  reduce_on_host(job);
  int devices = 0;
  REQUIRE(DRIVER(cuDeviceGetCount)(&devices) == CUDA_ERROR_NOT_INITIALIZED);

  CU(cuInit, 0);
  reduce_on_host(job);
  CU(cuDeviceGetCount, &devices);
  for (int device = 0; device < devices; ++device) REQUIRE_FALSE(gpu::has_primary_context(device));
  if (gpu::simulated()) {
    REQUIRE(gpu::counts().contexts_made == std::array<std::int64_t, 2>{0, 0});
    REQUIRE(gpu::counts().allocations == 0);
  }
}

TEST_CASE("using the second GPU from new threads makes no context on the first", "[.][fresh]") {
  const Job job;
  const int device = gpu::second_device();
  const gpu::Use use(device);
  const gpu::Stream stream;
  const gpu::Event event(stream.get());
  const std::size_t count = job.chunks(2);

  for (const Memory memory : gpu::every_memory) {
    for (const towline::After after : {towline::After(), towline::After(stream.get()), towline::After(event.get())}) {
      INFO(name_of(memory) << " memory, gate " << static_cast<int>(after.kind()));
      const Array data(memory, pattern(job.rank, count));
      const auto on_new_thread = [&] {
        job.world.all_reduce(data.all(), Op::sum, {.after = after}).get();
        return gpu::current_context();
      };
      REQUIRE(std::async(std::launch::async, on_new_thread).get() == nullptr);
      REQUIRE_VALUES(data, job.sum_of_patterns(count));
    }
  }
  const int first = gpu::own_device();
  if (device != first) REQUIRE_FALSE(gpu::has_primary_context(first));
  if (device != 0) REQUIRE_FALSE(gpu::has_primary_context(0));
  if (gpu::simulated()) {
    REQUIRE(gpu::counts().contexts_made.at(first) == 0);
    REQUIRE(gpu::counts().contexts_made.at(device) == 1);
  }
}

TEST_CASE("a device send that is pending at exit is delivered, and the runtime ends after the driver", "[.][exit]") {
  // Made before cuInit, so it is destroyed after the driver's exit handler has run.
  static const Job job;
  const gpu::Use use;
  const Array summed(Memory::device, pattern(job.rank, job.chunks(1)));
  job.world.all_reduce(summed.all(), Op::sum).get();
  REQUIRE_VALUES(summed, job.sum_of_patterns(job.chunks(1)));

  static const Array& data = *new Array(Memory::device, pattern(job.rank, job.chunks(1)));
  if (job.rank == 0) {
    const Future<void> sent = job.world.send(data.all(), 1);
    REQUIRE(!sent.ready());
    return;
  }
  // This fails only once rank 0 has begun to shut down.
  expect_error(Errc::peer_left, [] { job.world.channel("never").recv_message(0).get(); });
  job.world.recv(data.all(), 0).get();
  REQUIRE_VALUES(data, pattern(0, job.chunks(1)));
}

TEST_CASE("with nothing pending on a GPU, an older exit handler can still communicate", "[.][late-exit]") {
  const gpu::Use use;
  static const Job job;
  // It throws, and so ends the job, if the runtime has shut down.
  REQUIRE(std::atexit([] { job.world.barrier().get(); }) == 0);
  job.warm_up();
}

TEST_CASE("a call leaves the caller's context and capture mode as they were", "[device]") {
  const Job job;
  const gpu::Use first;
  const Array data(Memory::device, pattern(job.rank, 10));
  const gpu::Use second(gpu::second_device());
  CUcontext before = gpu::current_context();
  job.world.all_reduce(data.all(), Op::sum).get();
  REQUIRE(gpu::current_context() == before);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CU(cuThreadExchangeStreamCaptureMode, &mode);
  REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST_CASE("a rank with one CPU is warned if waiting for the GPU would spin on it", "[.][fresh]") {
  const gpu::Use use;
  cpu_set_t all;
  cpu_set_t one;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  const auto warns = [&](const cpu_set_t& cpus, unsigned flags) {
    CU(cuDevicePrimaryCtxSetFlags, gpu::own_device(), flags);
    REQUIRE(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
    Log log;
    WarmJob().runtime.shutdown();
    return log.has("cudaDeviceScheduleBlockingSync") && log.has("PE=2");
  };
  CHECK(warns(one, CU_CTX_SCHED_SPIN));
  CHECK_FALSE(warns(one, CU_CTX_SCHED_BLOCKING_SYNC));
  CHECK(warns(one, CU_CTX_SCHED_AUTO));
  CHECK(warns(all, CU_CTX_SCHED_AUTO) == (CPU_COUNT(&all) == 1));
}

TEST_CASE("less pinned memory than three chunks is refused", "[.][fresh]") {
  const auto start = [] { const Job job({.chunk_bytes = 64 << 10, .pinned_bytes = 128 << 10}); };
  expect_error(Errc::invalid_argument, start, {"PINNED_BYTES", "three chunks"});
}

TEST_CASE("operations allocate nothing and never block in the driver", "[device][simulator]") {
  const gpu::Use use;
  const Job job;
  job.warm_up();
  const gpu::Stream stream;
  const gpu::Event event;
  const simulator::Counts start = gpu::counts();
  std::int64_t streams_made = 0;
  std::int64_t submitted = 0;

  for (const std::size_t count : {std::size_t{5}, job.chunks(2)}) {
    for (const Operation& operation : every_operation(job.world, count)) {
      for (const auto& [from, to] : {std::pair(Memory::device, Memory::device),
                                     {Memory::pageable, Memory::device},
                                     {Memory::device, Memory::pageable}}) {
        INFO(operation.name << " of " << count << " from " << name_of(from) << " to " << name_of(to) << " memory");
        const Array in(from, operation.in);
        const Array out(to, operation.out_before);
        CU(cuEventRecord, event.get(), stream.get());
        const std::array<towline::After, 4> gates{{{}, stream.get(), event.get(), towline::immediately}};

        const simulator::Counts before = gpu::counts();
        operation.submit(in.all(), out.all(), {.after = gates[submitted++ % gates.size()]}).get();
        const simulator::Counts after = gpu::counts();
        REQUIRE(after.allocations == before.allocations);
        REQUIRE(after.device_syncs == before.device_syncs);
        REQUIRE(after.stream_syncs == before.stream_syncs);
        REQUIRE(after.pageable_copies == before.pageable_copies);
        streams_made += after.streams_made - before.streams_made;
      }
    }
  }
  // Pools of events and streams may grow to what is in use at once, but not with the number of operations.
  REQUIRE(streams_made <= 4);
  REQUIRE(gpu::counts().events_made - start.events_made < submitted / 3);
}

TEST_CASE("a runtime gives back all that it took from the driver", "[device][simulator]") {
  const gpu::Use first;
  const gpu::Use second(gpu::second_device());
  const gpu::Stream stream;
  const gpu::Event event;
  const Array data(Memory::pool, pattern(0, 1000));
  const simulator::Counts before = gpu::counts();

  std::optional<Job> job(std::in_place);
  for (const int device : {0, 1}) {
    const gpu::Use use(device);
    job->warm_up();
  }
  REQUIRE(gpu::counts().pinned_bytes - before.pinned_bytes <=
          static_cast<std::int64_t>(job->runtime.config().pinned_bytes));
  {
    gpu::Hold hold(stream.get());
    CU(cuEventRecord, event.get(), stream.get());
    const Future<void> done = job->world.all_reduce(data.all(), Op::max, {.after = event.get()});
    hold.release();
    done.get();
  }
  job.reset();

  const simulator::Counts after = gpu::counts();
  REQUIRE(after.pinned_bytes == before.pinned_bytes);
  REQUIRE(after.registered_bytes == before.registered_bytes);
  REQUIRE(after.streams == before.streams);
  REQUIRE(after.events == before.events);
  REQUIRE(after.context_references == before.context_references);
}

TEST_CASE("another thread's graph capture is undisturbed, from set-up to transfers", "[device]") {
  const gpu::Use use;
  const Job job;
  const std::size_t count = job.chunks(2);
  const gpu::Stream captured;
  const gpu::Stream stream;
  const gpu::Event event;
  const Array source(Memory::pinned, pattern(job.rank, count));
  Array scratch(Memory::device, count);
  Array data(Memory::device, count);

  gpu::Capture capture(captured.get());
  scratch.assign_on(captured.get(), source);
  std::async(std::launch::async, [&] {
    const gpu::Use selected;
    data.assign_on(stream.get(), source);
    job.world.all_reduce(data.all(), Op::sum, {.after = stream.get()}).get();
    job.world.all_reduce(data.all(), Op::max).get();
    data.assign_on(stream.get(), source);
    CU(cuEventRecord, event.get(), stream.get());
    job.world.all_reduce(data.all(), Op::sum, {.after = event.get()}).get();
  }).get();
  REQUIRE(capture.end() == 1);
  REQUIRE_VALUES(data, job.sum_of_patterns(count));
}

TEST_CASE("a stream that is being captured is refused, and its capture survives", "[device]") {
  const gpu::Use use;
  const Job job;
  const Array source(Memory::pinned, pattern(0, 10));
  Array data(Memory::device, pattern(job.rank, 10));
  for (const unsigned flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    const gpu::Stream stream(flags);
    gpu::Capture capture(stream.get());
    data.assign_on(stream.get(), source);
    const auto reduce = [&](towline::After after) { job.world.all_reduce(data.all(), Op::sum, {.after = after}); };
    expect_error(Errc::invalid_argument, [&] { reduce(stream.get()); }, {"captur"});
    // The legacy stream would wait for the blocking one, which breaks the capture.
    if (flags == CU_STREAM_DEFAULT) expect_error(Errc::invalid_argument, [&] { reduce({}); }, {"captur"});
    REQUIRE(capture.end() == 1);
  }
  job.world.all_reduce(data.all(), Op::sum).get();
  REQUIRE_VALUES(data, job.sum_of_patterns(10));
}
