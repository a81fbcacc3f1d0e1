// When the driver fails or a rank stays away, every rank gets an error that says so.

#include <functional>
#include <optional>

#include "job.hpp"

namespace {

using gpu::Array;
using gpu::pattern;
using gpu::Values;
using towline::Errc;
using towline::Error;
using towline::Future;
using towline::Op;

std::optional<Error> error_of(const Future<void>& future) {
  try {
    future.get();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

/// Runs an all-reduce, or an exchange round the ring, in a new runtime, with a fault armed on rank 0 from before its
/// set-up. Each rank must end with right values or with the driver's error. Returns whether the fault struck.
bool survive(bool collective, std::size_t chunks, CUresult fault, const std::function<void()>& arm) {
  const gpu::Use use;
  const Job job;
  const std::size_t count = chunks > 0 ? job.chunks(chunks) : 5;
  const gpu::Stream stream;
  const Array out(Memory::device, pattern(job.rank, count));
  const Array in(Memory::device, pattern(job.rank, count));
  const gpu::Hold hold(stream.get(), 2ms);
  const gpu::Event event(stream.get());
  const towline::Comm channel = job.world.channel("faulty");
  const towline::Options options{.after = event.get(), .timeout = 20s};

  const std::int64_t faults_before = gpu::counts().injected_faults;
  if (job.rank == 0) arm();
  std::vector<Future<void>> done;
  if (collective) {
    done = {channel.all_reduce(in.all(), Op::sum, options)};
  } else {
    done = {channel.recv(in.all(), job.previous, options), channel.send(out.all(), job.next, options)};
  }
  when_all(done).wait();
  REQUIRE(DRIVER(simulator_work_queued_on)(in.all().data()) == 0);
  REQUIRE(DRIVER(simulator_work_queued_on)(out.all().data()) == 0);

  // Host traffic goes on, even beside a poisoned GPU.
  std::array struck{gpu::counts().injected_faults > faults_before};
  job.world.broadcast(struck, 0).get();
  DRIVER(simulator_heal)();

  for (const Future<void>& future : done) {
    if (const std::optional<Error> error = error_of(future)) {
      INFO(error->what());
      REQUIRE(struck[0]);
      expect_error(Errc::cuda, [&] { future.get(); }, {gpu::message_of(fault)});
    }
  }
  if (!error_of(done[0])) REQUIRE_VALUES(in, collective ? job.sum_of_patterns(count) : pattern(job.previous, count));
  if (job.rank == 0 && struck[0]) REQUIRE(error_of(when_all(done)).has_value());
  return struck[0];
}

/// Moves the fault later and later, from the first chance until it no longer strikes or `limit` is reached.
void sweep(CUresult fault, int limit, const std::function<void(int nth)>& arm) {
  for (const bool collective : {false, true}) {
    for (const std::size_t chunks : {0, 3}) {
      for (int nth = 1; nth <= limit; nth += nth < 4 ? 1 : 3) {
        INFO((collective ? "all_reduce" : "exchange") << " of " << chunks << " chunks, fault at " << nth);
        if (!survive(collective, chunks, fault, [&] { arm(nth); })) break;
      }
    }
  }
}

}  // namespace

TEST_CASE("a rank that skips a device collective is named, with the operation", "[device]") {
  const gpu::Use use;
  const Job job;
  const Array in(Memory::device, pattern(job.rank, 10));
  const Array out(Memory::device, 10 * job.size);
  if (job.rank != 1) {
    const auto done =
        job.world.channel("short").all_gather(in.all(), out.all(), {.timeout = job.size > 1 ? 0.3s : 60s});
    if (job.size > 1) expect_error(Errc::timeout, [&] { done.get(); }, {"all_gather", "rank 1 never submitted it"});
    done.wait();
  }
  job.world.barrier().get();
  REQUIRE_VALUES(in, pattern(job.rank, 10));
}

TEST_CASE("a failing driver call gives the driver's message to every rank that it concerns", "[.][faults]") {
  const std::array<std::pair<const char*, int>, 6> calls{{{GPU_SYMBOL(cuMemHostAlloc), 1},
                                                          {GPU_SYMBOL(cuStreamCreate), 3},
                                                          {GPU_SYMBOL(cuEventCreate), 3},
                                                          {GPU_SYMBOL(cuStreamWaitEvent), 1},
                                                          {GPU_SYMBOL(cuEventRecord), 10},
                                                          {GPU_SYMBOL(cuMemcpyAsync), 10}}};
  const gpu::Use use;
  for (const auto& call : calls) {
    INFO(call.first);
    sweep(CUDA_ERROR_OUT_OF_MEMORY, call.second, [&](int nth) {
      DRIVER(simulator_fail_call)(call.first, nth, CUDA_ERROR_OUT_OF_MEMORY);
    });
  }
}

TEST_CASE("an illegal address during a transfer ends in an error, not in endless polling", "[.][faults]") {
  sweep(CUDA_ERROR_ILLEGAL_ADDRESS, 10, [](int nth) { DRIVER(simulator_fault_copy)(nth); });
}

TEST_CASE("a kernel that faults fails the operations gated on it, and later ones, on every rank", "[.][faults]") {
  const gpu::Use use;
  const Job job;
  job.warm_up();
  const gpu::Stream stream;
  const Array source(Memory::pinned, pattern(job.rank, 100));
  Array data(Memory::device, 100);
  const std::string message = gpu::message_of(CUDA_ERROR_ILLEGAL_ADDRESS);
  const towline::Options options{.after = stream.get(), .timeout = 20s};

  gpu::Hold hold(stream.get());
  if (job.rank == 0) DRIVER(simulator_fault_copy)(1);
  data.assign_on(stream.get(), source);
  const Future<void> gated = job.world.channel("gated").all_reduce(data.all(), Op::sum, options);
  hold.release();
  expect_error(Errc::cuda, [&] { gated.get(); }, {message});

  const Future<void> later = job.world.channel("later").all_reduce(data.all(), Op::sum, options);
  expect_error(Errc::cuda, [&] { later.get(); }, {message});
  DRIVER(simulator_heal)();
}
