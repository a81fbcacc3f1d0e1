// Timeouts and `abort` that race a gate or a copy. The moments are seeded, and lie about the time that the work takes.

#include <random>
#include <thread>

#include "job.hpp"

namespace {

constexpr int rounds = 16;

/// A job whose ranks each draw their own moments.
struct RacingJob : WarmJob {
  RacingJob() : WarmJob({.log_level = towline::LogLevel::off}) {}

  /// Spread evenly over the orders of magnitude from 30 µs to 16 ms.
  std::chrono::microseconds moment() { return std::chrono::microseconds((30 + random() % 30) << random() % 9); }
  [[nodiscard]] std::size_t count_in(int round) const { return round % 2 == 0 ? 2 : chunks(3); }

  /// Whether the future succeeded, which must be so on all the ranks or none.
  [[nodiscard]] bool all_succeed(const Future<void>& future, Errc otherwise) const {
    const bool failed = has_failed(future);
    if (failed) expect_error(otherwise, [&] { future.get(); });
    std::array failures{failed ? 1 : 0};
    world.all_reduce(failures, Op::sum).get();
    REQUIRE(failures[0] == (failed ? size : 0));
    return !failed;
  }

  std::minstd_rand random{static_cast<unsigned>(rank) + 1};
  gpu::Stream stream;
};

/// A ready future has given the buffer back, so what is written now must stay.
void expect_free(Array& array) {
  const Values mark(array.read().size(), -5);
  array.write(mark);
  std::this_thread::sleep_for(1ms);
  REQUIRE_VALUES(array, mark);
}

}  // namespace

TEST_CASE("device messages that time out at either end and are tried again arrive once each, in order",
          "[device][races]") {
  RacingJob job;
  const Array out(Memory::device, job.chunks(3));
  const Array in(Memory::device, job.chunks(3));
  for (int round = 0; round < rounds; ++round) {
    const std::size_t count = job.count_in(round);
    Future<void> sent;
    Future<void> received;
    const auto post = [&](std::chrono::microseconds more) {
      if (!sent.valid() || has_failed(sent))
        sent =
            job.world.send(out.slice(0, count), job.next, {.after = job.stream.get(), .timeout = job.moment() + more});
      if (!received.valid() || has_failed(received)) {
        received = job.world.recv(in.slice(0, count), job.previous,
                                  {.after = job.stream.get(), .timeout = job.moment() + more});
      }
    };
    {
      const Hold kernel(job.stream.get());
      gpu::fill_on(job.stream.get(), out, round * job.size + job.rank);
      post(0ms);
      std::this_thread::sleep_for(job.moment());
    }
    for (auto more = 1ms; has_failed(when_all(sent, received)); more *= 2) {
      for (const Future<void>& end : {sent, received}) {
        if (has_failed(end)) expect_error(Errc::timeout, [&] { end.get(); });
      }
      post(more);
    }
    REQUIRE(gpu::difference(in.read(0, count), pattern(round * job.size + job.previous, count)) == "none");
  }
  job.world.barrier().get();
  expect_error(Errc::timeout, [&] { job.world.recv(in.all(), job.previous, {.timeout = 20ms}).get(); });
  job.world.barrier().get();
}

TEST_CASE("a device collective that is timed out or aborted ends alike everywhere, and frees its buffer",
          "[device][races]") {
  RacingJob job;
  for (int round = 0; round < 2 * rounds; ++round) {
    const bool aborts = round >= rounds;
    const std::size_t count = job.count_in(round);
    const towline::Comm channel = job.world.channel(std::to_string(round));
    Array data(Memory::device, count);
    job.world.barrier().get();
    Future<void> done;
    {
      const Hold kernel(job.stream.get());
      gpu::fill_on(job.stream.get(), data, job.rank);
      done = channel.all_reduce(data.all(), Op::sum,
                                {.after = job.stream.get(), .timeout = aborts ? 60'000ms : 4 * job.moment()});
      std::this_thread::sleep_for(job.moment() / 4);
    }
    if (aborts && job.rank == round % job.size) {
      std::this_thread::sleep_for(job.moment());
      channel.abort("on purpose");
    }
    const bool succeeded = job.all_succeed(done, aborts ? Errc::aborted : Errc::timeout);
    CU(cuStreamSynchronize, job.stream.get());
    if (succeeded) REQUIRE_VALUES(data, job.sum_of_patterns(count));
    expect_free(data);
  }
}

TEST_CASE("an abort ends device messages that wait for a kernel, and they stay ended", "[device][races][long-hold]") {
  RacingJob job;
  for (int round = 0; round < 2; ++round) {
    const towline::Comm channel = job.world.channel(std::to_string(round));
    const Array out(Memory::device, pattern(job.rank, job.count_in(round)));
    const Array in(Memory::device, Values(job.count_in(round), -1));
    {
      const Hold kernel(job.stream.get(), 20s);
      const Future<void> sent = channel.send(out.all(), job.next, {.after = job.stream.get()});
      const Future<void> received = channel.recv(in.all(), job.previous, {.after = towline::immediately});
      job.world.barrier().get();
      if (job.rank == 0) channel.abort("on purpose");
      for (const Future<void>& end : {sent, received}) expect_error(Errc::aborted, [&] { end.get(); }, {"on purpose"});
      REQUIRE_FALSE(kernel.over());
    }
    job.warm_up();
    REQUIRE_VALUES(in, Values(job.count_in(round), -1));
  }
}

TEST_CASE("an abort amid a thousand small device sends keeps just those that succeeded", "[device][races]") {
  RacingJob job;
  constexpr std::size_t messages = 1000;
  const towline::Comm channel = job.world.channel("many");
  const Array out(Memory::device, pattern(job.rank, messages));
  const Array in(Memory::device, Values(messages, -1));
  std::vector<Future<void>> sends;
  sends.reserve(messages);
  for (std::size_t i = 0; i < messages; ++i)
    sends.push_back(channel.send(out.slice(i, 1), job.next, {.after = towline::immediately}));
  std::vector<Future<void>> receives;
  receives.reserve(messages / 2);
  for (std::size_t i = 0; i < messages / 2; ++i)
    receives.emplace_back(channel.recv(in.slice(i, 1), job.previous, {.after = towline::immediately}));
  sends[10].wait();
  channel.abort("on purpose");

  const Values values = pattern(job.rank, messages);
  Values sent;
  for (std::size_t i = 0; i < messages; ++i) {
    if (has_failed(sends[i])) {
      expect_error(Errc::aborted, [&] { sends[i].get(); });
    } else {
      sent.push_back(values[i]);
    }
  }
  sent.resize(messages, -1);
  Values expected(messages);
  when_all(job.world.send(sent, job.next), job.world.recv(expected, job.previous)).get();
  when_all(receives).wait();
  REQUIRE_VALUES(in, expected);
}

TEST_CASE("a device message waits for both its `follows` and its `after`, and fails with the first",
          "[device][races]") {
  RacingJob job;
  for (int round = 0; round < 6; ++round) {
    const std::size_t count = job.count_in(round);
    const bool kernel_first = round / 2 == 0;
    const bool fails = round / 2 == 2;
    const Array out(Memory::device, Values(count, -1));
    const Array in(Memory::device, Values(count, -1));
    towline::Promise<void> go;
    Hold kernel(job.stream.get());
    gpu::fill_on(job.stream.get(), out, job.rank);
    const Future<void> sent = job.world.send(out.all(), job.next, {.after = job.stream.get(), .follows = go.future()});
    const Future<void> received = job.world.recv(in.all(), job.previous, {.after = towline::immediately});
    if (fails) {
      go.set_exception(std::make_exception_ptr(std::runtime_error("no gradient")));
      for (const Future<void>& end : {sent, received}) expect_error(Errc::aborted, [&] { end.get(); }, {"no gradient"});
      continue;
    }
    if (kernel_first) {
      kernel.release();
      REQUIRE_FALSE(sent.wait_for(15ms));
      go.set_value();
    } else {
      go.set_value();
      REQUIRE_FALSE(overtakes(sent, kernel));
      kernel.release();
    }
    when_all(sent, received).get();
    REQUIRE_VALUES(in, pattern(job.previous, count));
  }
}
