// When the driver fails or a rank stays away, every rank gets an error that says so.

#include "job.hpp"

namespace {

/// What the rank with the faulty GPU does with it. Sends and receives go round the ring, with host memory opposite.
enum class Role : std::uint8_t { reduces, sends, receives };

struct Fault {
  const char* symbol;  ///< The call that fails, or null for a copy that hits an illegal address.
  int tries;           ///< The last occurrence worth trying.
  bool in_set_up;

  [[nodiscard]] CUresult error() const {
    return symbol != nullptr ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  void arm(int nth) const {
    if (symbol != nullptr) {
      DRIVER(simulator_fail_call)(symbol, nth, error());
    } else {
      DRIVER(simulator_fault_copy)(nth);
    }
  }
};

constexpr std::array faults{Fault{GPU_SYMBOL(cuMemHostAlloc), 1, true},
                            Fault{GPU_SYMBOL(cuStreamCreate), 3, true},
                            Fault{GPU_SYMBOL(cuEventCreate), 3, true},
                            Fault{GPU_SYMBOL(cuStreamWaitEvent), 1, false},
                            Fault{GPU_SYMBOL(cuEventRecord), 10, false},
                            Fault{GPU_SYMBOL(cuMemcpyAsync), 10, false},
                            Fault{nullptr, 10, false}};

/// Runs an operation in a new runtime, with `fault` armed on rank 0. Each rank must end with right values or with the
/// driver's error, and with its buffers free. Returns whether the fault struck.
bool survive(Role role, std::size_t chunks, const Fault& fault, int nth) {
  const Job job({.log_level = towline::LogLevel::off});
  const std::size_t count = chunks > 0 ? job.chunks(chunks) : 5;
  const gpu::Stream stream;
  const Array out(role == Role::sends ? Memory::device : Memory::pageable, pattern(job.rank, count));
  const Array in(role == Role::sends ? Memory::pageable : Memory::device, pattern(job.rank, count));
  if (!fault.in_set_up) job.warm_up();
  gpu::Hold hold(stream.get(), fault.in_set_up ? 0s : 20s);
  const gpu::Event event(stream.get());
  const towline::Comm channel = job.world.channel("faulty");
  const towline::Options gated{.after = event.get(), .timeout = 20s};
  const towline::Options plain{.timeout = 20s};

  const std::int64_t faults_before = gpu::counts().injected_faults;
  if (job.rank == 0) fault.arm(nth);
  std::vector<Future<void>> done;
  if (role == Role::reduces) {
    done = {channel.all_reduce(in.all(), Op::sum, gated)};
  } else {
    done = {channel.recv(in.all(), job.previous, role == Role::receives ? gated : plain),
            channel.send(out.all(), job.next, role == Role::sends ? gated : plain)};
  }
  hold.release();
  const bool failed = has_failed(when_all(done));
  for (const Array* array : {&in, &out}) REQUIRE(DRIVER(simulator_work_queued_on)(array->all().data()) == 0);

  // Host traffic goes on, even beside a poisoned GPU.
  std::array struck{gpu::counts().injected_faults > faults_before};
  job.world.broadcast(struck, 0).get();
  DRIVER(simulator_heal)();

  for (const Future<void>& future : done) {
    if (has_failed(future)) expect_error(Errc::cuda, [&] { future.get(); }, {gpu::message_of(fault.error())});
  }
  if (job.rank == 0 || !struck[0]) REQUIRE(failed == struck[0]);
  if (!has_failed(done[0])) {
    REQUIRE_VALUES(in, role == Role::reduces ? job.sum_of_patterns(count) : pattern(job.previous, count));
  }
  return struck[0];
}

/// Moves each fault later and later, until it no longer strikes.
void sweep(Role role) {
  const gpu::Use use;
  const bool alone = Job().size == 1;
  for (const Fault& fault : faults) {
    for (const std::size_t chunks : {0, 3}) {
      for (int nth = 1; nth <= fault.tries; nth += nth < 4 ? 1 : 3) {
        INFO((fault.symbol != nullptr ? fault.symbol : "copy") << " number " << nth << ", " << chunks << " chunks");
        if (survive(role, chunks, fault, nth)) continue;
        REQUIRE((nth > 1 || (alone && role == Role::reduces)));  // Alone, a reduction has nothing to copy.
        break;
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

TEST_CASE("a driver error in a collective reaches every rank", "[.][faults]") { sweep(Role::reduces); }

TEST_CASE("a driver error in a send reaches its receiver", "[.][faults]") { sweep(Role::sends); }

TEST_CASE("a driver error in a receive leaves no sender waiting", "[.][faults]") { sweep(Role::receives); }

TEST_CASE("a small message whose copy to the GPU fails goes to the next receive, as it was sent", "[.][faults]") {
  const WarmJob job({.log_level = towline::LogLevel::off});
  const towline::Comm channel = job.world.channel("given back");
  const Array on_device(Memory::device, pattern(job.rank, 5));
  const Array on_host(Memory::pageable, pattern(job.rank, 5));
  Future<towline::Status> failing;
  if (job.rank == 0) {
    failing = channel.recv(on_device.all(), job.previous, {.tag = 7});
    // The message is to find a receive that is past its gate.
    while (job.runtime.pending().front().state == "gated") std::this_thread::sleep_for(1ms);
    DRIVER(simulator_fail_call)(GPU_SYMBOL(cuMemcpyAsync), 1, CUDA_ERROR_OUT_OF_MEMORY);
  }
  job.world.barrier().get();
  if (job.next == 0) channel.send(on_host.all(), 0, {.tag = 7}).get();
  if (job.rank == 0) {
    expect_error(Errc::cuda, [&] { failing.get(); }, {gpu::message_of(CUDA_ERROR_OUT_OF_MEMORY)});
    DRIVER(simulator_heal)();
    const towline::Status status = channel.recv(on_host.all(), job.previous, {.tag = 7, .timeout = 10s}).get();
    REQUIRE(status.source == job.previous);
  }
  REQUIRE_VALUES(on_host, pattern(job.rank == 0 ? job.previous : job.rank, 5));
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
