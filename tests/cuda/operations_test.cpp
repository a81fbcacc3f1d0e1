// Right values from every operation, on every kind of memory and by either path.

#include "operations.hpp"

#include <algorithm>
#include <deque>
#include <future>

#include "job.hpp"

namespace {

constexpr std::size_t margin = 3;

/// With values on either side that no operation may change.
Values with_margins(const Values& values) {
  Values padded(values.size() + 2 * margin, -7);
  std::copy(values.begin(), values.end(), padded.begin() + margin);
  return padded;
}

/// Riding with the envelope, announced but within one chunk, and several chunks.
std::array<std::size_t, 3> sizes_of(const Job& job) {
  return {5, job.runtime.config().eager_bytes / sizeof(std::int32_t) + 1, job.chunks(2)};
}

struct Place {
  Memory memory;
  int device = gpu::own_device();

  [[nodiscard]] Array array(const Values& values) const {
    const gpu::Use use(device);
    return {memory, with_margins(values)};
  }
};

struct Places {
  Place in;
  Place out;
};

void check_every_operation(const Job& job, const std::vector<Places>& choices) {
  for (const std::size_t count : sizes_of(job)) {
    for (const Operation& operation : every_operation(job.world, count)) {
      for (const Places& places : choices) {
        INFO(operation.name << " of " << count << " on rank " << job.rank << ", from " << name_of(places.in.memory)
                            << " to " << name_of(places.out.memory) << " memory");
        const Array in = places.in.array(operation.in);
        const Array out = places.out.array(operation.out_before);
        operation.submit(in.slice(margin, operation.in.size()), out.slice(margin, operation.out_before.size()), {})
            .get();
        REQUIRE_VALUES(out, with_margins(operation.out_after));
        REQUIRE_VALUES(in, with_margins(operation.in));
      }
    }
  }
}

}  // namespace

TEST_CASE("every operation works on device, pinned, managed, pool and mapped memory", "[device]") {
  std::vector<Places> choices;
  for (const Memory memory : {Memory::device, Memory::pinned, Memory::managed, Memory::pool, Memory::mapped}) {
    choices.push_back({{memory}, {memory}});
  }
  check_every_operation(Job(), choices);
}

TEST_CASE("ranks mix host and device buffers in one operation", "[device][direct]") {
  const Job job;
  const Place host{Memory::pageable};
  const Place device{Memory::device};
  const Place one = job.rank % 2 == 0 ? host : device;
  const Place other = job.rank % 2 == 0 ? device : host;
  check_every_operation(job, {{one, one}, {other, other}, {host, device}, {device, host}});
}

TEST_CASE("short floats on a device add up through wider partial sums", "[device]") {
  const gpu::Use use;
  const Job job;
  const int ranks = job.world.size();
  for (const std::size_t count : {sizes_of(job)[0], sizes_of(job)[1], job.chunks(9) + 1}) {
    // Each integer holds two of them.
    const auto pairs = [count](int times, int plus) {
      Values values(count);
      for (std::size_t i = 0; i < count; ++i) {
        const auto bits = [&](std::size_t period) {
          return towline::bfloat16(static_cast<float>(static_cast<int>(i % period) * times + plus)).bits;
        };
        values[i] = bits(13) << 16 | bits(31);
      }
      return values;
    };
    const Array data(Memory::device, pairs(1, job.rank));
    job.world.all_reduce(towline::Buffer{reinterpret_cast<towline::bfloat16*>(data.all().data()), 2 * count}, Op::sum)
        .get();
    REQUIRE_VALUES(data, pairs(ranks, ranks * (ranks - 1) / 2));
  }
}

TEST_CASE("an operation reads from one GPU and writes to another", "[device]") {
  const Job job;
  check_every_operation(job, {{{Memory::device}, {Memory::pool, gpu::second_device()}}});
}

TEST_CASE("threads on different GPUs communicate at once", "[device]") {
  const Job job;
  const std::size_t count = job.chunks(3);
  const auto work = [&](int device, const char* channel) {
    const gpu::Use use(device);
    const gpu::Stream stream;
    const Array source(Memory::pinned, pattern(job.rank, count));
    Array data(Memory::device, count);
    for (int round = 0; round < 5; ++round) {
      data.assign_on(stream.get(), source);
      job.world.channel(channel).all_reduce(data.all(), Op::sum, {.after = stream.get()}).get();
    }
    return data.read();
  };
  auto first = std::async(std::launch::async, work, gpu::own_device(), "first");
  auto second = std::async(std::launch::async, work, gpu::second_device(), "second");
  REQUIRE(gpu::difference(first.get(), job.sum_of_patterns(count)) == "none");
  REQUIRE(gpu::difference(second.get(), job.sum_of_patterns(count)) == "none");
}

TEST_CASE("memory of a context that the program created works", "[device]") {
  const gpu::CreatedContext context;
  const Job job;
  const Array data(Memory::device, pattern(job.rank, job.chunks(2)));
  job.world.all_reduce(data.all(), Op::sum).get();
  REQUIRE_VALUES(data, job.sum_of_patterns(job.chunks(2)));
}

TEST_CASE("a listener receives into device memory from any rank while the main thread sends", "[device][direct]") {
  const gpu::Use use;
  const Job job;
  constexpr int rounds = 12;
  const auto count_of = [&](int round) { return sizes_of(job)[round % 3]; };
  Array inbox(Memory::device, job.chunks(2));
  Array outbox(Memory::device, job.chunks(2));

  auto listener = std::async(std::launch::async, [&] {
    const gpu::Use selected;
    int right = 0;
    for (int heard = 0; heard < rounds * job.size; ++heard) {
      const auto status = job.world.recv(inbox.all(), towline::any_source, {.tag = towline::any_tag}).get();
      const Values values = inbox.read(0, status.bytes / sizeof(std::int32_t));
      right += values == pattern(status.source * rounds + status.tag, count_of(status.tag)) ? 1 : 0;
    }
    return right;
  });
  for (int round = 0; round < rounds; ++round) {
    outbox.write(pattern(job.rank * rounds + round, count_of(round)));
    for (int to = 0; to < job.size; ++to) job.world.send(outbox.slice(0, count_of(round)), to, {.tag = round}).get();
  }
  REQUIRE(listener.get() == rounds * job.size);
}

TEST_CASE("ranks start device collectives on many channels in opposite orders", "[device][direct]") {
  const gpu::Use use;
  const Job job;
  constexpr int channels = 6;
  const std::size_t count = job.chunks(4);
  std::deque<Array> data;
  for (int i = 0; i < channels; ++i) data.emplace_back(Memory::device, pattern(job.rank, count + i));

  std::vector<towline::Future<void>> done;
  for (int turn = 0; turn < channels; ++turn) {
    const int i = job.rank % 2 == 0 ? turn : channels - 1 - turn;
    done.push_back(job.world.channel(std::to_string(i)).all_reduce(data[i].all(), Op::sum));
    done.back().wait_for(5ms);  // Time to take whatever it could wrongly hold while its peers are elsewhere.
  }
  when_all(done).get();
  for (int i = 0; i < channels; ++i) REQUIRE_VALUES(data[i], job.sum_of_patterns(count + i));
}

TEST_CASE("device messages that nobody receives yet hold up no other", "[device][direct]") {
  const gpu::Use use;
  const Job job;
  constexpr int messages = 40;
  const std::size_t count = sizes_of(job)[1];
  const Array out(Memory::device, pattern(job.rank, messages * count));
  const Array in(Memory::device, messages * count);
  std::vector<towline::Future<void>> sent(messages);
  for (int i = 0; i < messages; ++i) sent[i] = job.world.send(out.slice(i * count, count), job.next, {.tag = i});
  for (int i = messages - 1; i >= 0; --i) job.world.recv(in.slice(i * count, count), job.previous, {.tag = i}).get();
  when_all(sent).get();
  REQUIRE_VALUES(in, pattern(job.previous, messages * count));
}

TEST_CASE("two all-gathers in flight do not hold up unrelated CUDA calls", "[device]") {
  const gpu::Use use;
  const Job job;
  const std::size_t count = job.chunks(1);
  const Values all = pattern(1, count * job.size);
  const Array in(Memory::device, all);
  const Array first(Memory::device, all.size());
  const Array second(Memory::device, all.size());

  // The other ranks submit only once rank 0's unrelated calls have returned.
  const towline::Comm turn = job.world.channel("turn");
  if (job.rank != 0) turn.barrier().get();
  const auto done = when_all(job.world.all_gather(in.slice(job.rank * count, count), first.all()),
                             job.world.all_gather(in.slice(job.rank * count, count), second.all()));
  { const Array unrelated(Memory::device, 1); }
  gpu::check(DRIVER(cuCtxSynchronize)(), "cuCtxSynchronize");
  if (job.rank == 0) turn.barrier().get();

  done.get();
  REQUIRE_VALUES(first, all);
  REQUIRE_VALUES(second, all);
}

TEST_CASE("a message too large for a device buffer changes nothing outside it", "[device][direct]") {
  const gpu::Use use;
  const Job job;
  for (const std::size_t count : sizes_of(job)) {
    const Array out(Memory::device, pattern(job.rank, count));
    const Array in(Memory::device, Values(count, -1));
    const auto sent = job.world.send(out.all(), job.next);
    expect_error(Errc::truncated, [&] { job.world.recv(in.slice(0, 2), job.previous).get(); });
    sent.get();
    REQUIRE(gpu::difference(in.read(2, count - 2), Values(count - 2, -1)) == "none");
    job.pass(out, in).get();
    REQUIRE_VALUES(in, pattern(job.previous, count));
  }
}

TEST_CASE("a buffer that runs past its device allocation is refused", "[device]") {
  const gpu::Use use;
  const Job job;
  const Array data(Memory::device, pattern(job.rank, 100));
  expect_error(Errc::invalid_argument, [&] { job.world.all_reduce(data.slice(0, 1 << 28), Op::sum); });
  job.world.all_reduce(data.all(), Op::sum).get();
  REQUIRE_VALUES(data, job.sum_of_patterns(100));
}

TEST_CASE("device data is staged unless direct mode is asked for, and the log says so", "[device]") {
  const gpu::Use use;
  Log log;
  Job job({.log_level = towline::LogLevel::info});
  const std::size_t count = job.chunks(2);
  const Array out(Memory::device, pattern(job.rank, count));
  const Array in(Memory::device, count);
  job.pass(out, in).get();
  REQUIRE_VALUES(in, pattern(job.previous, count));
  job.runtime.shutdown();
  if (job.size > 1) REQUIRE(job.runtime.counters().bytes_staged == 2 * count * sizeof(std::int32_t));
  REQUIRE(log.has("staged"));
}

TEST_CASE("direct mode is refused with a reason where MPI has no CUDA support", "[.][direct-refused]") {
  const gpu::Use use;
  expect_error(Errc::launch, [] { const Job job({.cuda_direct = true}); }, {"CUDA", "MPI"});

  const Job job;
  const Array data(Memory::device, pattern(job.rank, 100));
  job.world.all_reduce(data.all(), Op::sum).get();
  REQUIRE_VALUES(data, job.sum_of_patterns(100));
}

TEST_CASE("direct mode hands MPI the chunks that need no reduction, and the log says so", "[.][direct]") {
  const gpu::Use use;
  Log log;
  Job job({.cuda_direct = true, .log_level = towline::LogLevel::info});
  const std::size_t count = job.chunks(2);
  const Array out(Memory::device, pattern(job.rank, count));
  const Array in(Memory::device, count);
  job.pass(out, in).get();
  REQUIRE_VALUES(in, pattern(job.previous, count));
  job.runtime.shutdown();
  REQUIRE(job.runtime.counters().bytes_staged == 0);
  REQUIRE(log.has("direct"));
}

TEST_CASE("every operation works in direct mode", "[.][direct]") {
  const gpu::Use use;
  std::vector<Places> choices;
  for (const Memory memory : {Memory::device, Memory::managed, Memory::pool, Memory::mapped}) {
    choices.push_back({{memory}, {memory}});
  }
  choices.push_back({{Memory::device}, {Memory::device, gpu::second_device()}});
  check_every_operation(Job({.cuda_direct = true}), choices);
}
