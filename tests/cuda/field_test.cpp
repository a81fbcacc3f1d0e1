// What goes wrong for trainers today, played with kernels that write and check the data themselves.

#include <sys/resource.h>

#include <future>

#include "job.hpp"

namespace {

std::size_t peak_resident_bytes() {
  rusage usage{};
  REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
  return static_cast<std::size_t>(usage.ru_maxrss) << 10;
}

/// Sends `bytes` of device memory from rank 0 to the last rank, and with `both_ways` back as well. Meanwhile a kernel
/// has every multiprocessor.
void send_beside_a_kernel(const Job& job, std::size_t bytes, bool both_ways) {
  const gpu::Use use;
  const int last = job.size - 1;
  const bool sends = job.rank == 0 || (both_ways && job.rank == last);
  const bool receives = job.rank == last || (both_ways && job.rank == 0);
  const gpu::Stream stream;
  const Array out(Memory::device, sends ? bytes / sizeof(std::int32_t) : 0);
  const Array in(Memory::device, receives ? bytes / sizeof(std::int32_t) : 0);
  const simulator::Counts before = gpu::simulated() ? gpu::counts() : simulator::Counts{};
  const std::size_t resident_before = peak_resident_bytes();
  job.warm_up();

  gpu::fill_on(stream.get(), out, job.rank);
  std::vector<Future<void>> done;
  if (sends) done.push_back(job.world.send(out.all(), last - job.rank, {.after = stream.get()}));
  job.world.barrier().get();  // So the sends have returned before any receive exists.
  {
    const std::chrono::milliseconds patience = gpu::simulated() ? 240s : 45s;
    const Hold kernel(stream.get(), gpu::streams_are_independent() ? patience : 100ms, Hold::Width::whole_gpu);
    kernel.wait_until_begun();
    job.world.barrier().get();
    if (receives) done.emplace_back(job.world.recv(in.all(), last - job.rank, {.after = towline::immediately}));
    when_all(done).get();
    if (gpu::streams_are_independent()) REQUIRE_FALSE(kernel.over());
  }

  const std::size_t pinned = job.runtime.config().pinned_bytes;
  const std::size_t slots = job.size * (std::size_t{9} << 20);
  if (gpu::simulated()) {
    const simulator::Counts after = gpu::counts();
    REQUIRE(after.kernel_launches == before.kernel_launches + 2);
    REQUIRE(static_cast<std::size_t>(after.pinned_bytes - before.pinned_bytes) <= pinned);
    REQUIRE(static_cast<std::size_t>(after.registered_bytes - before.registered_bytes) <= slots);
  } else {
    // Pinned memory is resident. The rest is for what the driver takes with our streams.
    REQUIRE(peak_resident_bytes() - resident_before <= pinned + slots + (256 << 20));
  }
  REQUIRE(gpu::count_wrong_on(stream.get(), in, last - job.rank) == 0);
}

}  // namespace

TEST_CASE("a listener on a GPU hears all that kernels produce, while its own rank sends", "[device][field]") {
  const WarmJob job;
  constexpr int rounds = 4;
  const gpu::Stream stream;
  for (const std::size_t count : {std::size_t{2}, job.chunks(1)}) {
    const Array inbox(Memory::device, count);
    const Array outbox(Memory::device, count);
    auto listener = std::async(std::launch::async, [&] {
      const gpu::Use selected;
      const gpu::Stream own;
      std::size_t wrong = 0;
      for (int heard = 0; heard < rounds; ++heard) {
        const auto status = job.world.recv(inbox.all(), towline::any_source, {.after = own.get()}).get();
        wrong += gpu::count_wrong_on(own.get(), inbox, status.source * rounds + heard);
      }
      return wrong;
    });
    for (int round = 0; round < rounds; ++round) {
      gpu::fill_on(stream.get(), outbox, job.rank * rounds + round);
      job.world.send(outbox.all(), job.next, {.after = stream.get()}).get();
    }
    REQUIRE(listener.get() == 0);
  }
}

TEST_CASE("a large exchange runs beside a kernel that fills the GPU, in bounded pinned memory", "[device][field]") {
  const Job job;
  send_beside_a_kernel(job, 40 * job.runtime.config().chunk_bytes + 12, true);
}

TEST_CASE("4 GiB move beside a kernel that fills the GPU, in bounded pinned memory", "[.][large]") {
  send_beside_a_kernel(Job(), (std::size_t{4} << 30) + 12, false);
}

TEST_CASE("a send waits for its own kernel, and for no other", "[device][direct][field]") {
  const WarmJob job;
  const gpu::Stream own;
  const gpu::Stream other;
  for (const std::size_t count : {std::size_t{2}, job.chunks(3)}) {
    const Array out(Memory::device, gpu::Values(count, -1));
    const Array in(Memory::device, count);
    {
      const Hold unrelated(other.get());
      Hold earlier(own.get());
      gpu::fill_on(own.get(), out, job.rank);
      const Future<void> sent = job.world.send(out.all(), job.next, {.after = own.get()});
      const Future<void> received = job.world.recv(in.all(), job.previous, {.after = towline::immediately});
      const Hold later(own.get());
      REQUIRE_FALSE(overtakes(sent, earlier));
      earlier.release();
      when_all(sent, received).get();
      if (gpu::streams_are_independent()) REQUIRE_FALSE((unrelated.over() || later.over()));
    }
    REQUIRE(gpu::count_wrong_on(other.get(), in, job.previous) == 0);
  }
}

TEST_CASE("a receive waits for the kernel that still fills its buffer", "[device][direct][field]") {
  const WarmJob job;
  const gpu::Stream stream;
  const gpu::Stream other;
  for (const std::size_t count : {std::size_t{2}, job.chunks(3)}) {
    const Array out(Memory::device, gpu::pattern(job.rank, count));
    const Array in(Memory::device, count);
    Hold slow(stream.get());
    gpu::fill_on(stream.get(), in, 99);
    const Future<void> sent = job.world.send(out.all(), job.next, {.after = towline::immediately});
    const Future<void> received = job.world.recv(in.all(), job.previous, {.after = stream.get()});
    REQUIRE_FALSE(overtakes(received, slow));
    slow.release();
    when_all(sent, received).get();
    REQUIRE(gpu::count_wrong_on(other.get(), in, job.previous) == 0);
  }
}

TEST_CASE("two all-gathers follow their kernels, and a kernel on another stream sees both", "[device][field]") {
  const WarmJob job;
  const gpu::Stream stream;
  const gpu::Stream other;
  const std::size_t count = job.chunks(1);
  const Array in(Memory::device, count * job.size);
  const Array first(Memory::device, count * job.size);
  const Array second(Memory::device, count * job.size);
  gpu::fill_on(stream.get(), in, 5);
  const auto gather = [&](const Array& out) {
    return job.world.all_gather(in.slice(job.rank * count, count), out.all(), {.after = stream.get()});
  };
  const auto done = when_all(gather(first), gather(second));
  { const Array unrelated(Memory::device, 1); }
  done.get();
  REQUIRE(gpu::count_wrong_on(other.get(), first, 5) + gpu::count_wrong_on(other.get(), second, 5) == 0);
}
