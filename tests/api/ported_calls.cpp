// The calls that a program from MPI looks for: out of place, by value, prefixes, typed messages and splits.

#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "api/job.hpp"

namespace {

std::vector<std::size_t> counts_around_the_limits(const Job& job) {
  return {0, 1, job.config.small_collective_bytes / 4 + 1, job.large / 4, 5 * job.config.chunk_bytes / 4 + 3};
}

/// A sum of such values depends on its order.
std::vector<float> rough_floats(std::size_t count, int seed) {
  std::vector<float> values(count);
  std::minstd_rand random(seed + 1);
  for (std::size_t index = 0; index < count; index += 61)
    values[index] = 1e6F / static_cast<float>(random() % 9973 + 1);
  return values;
}

bool same_bits(const auto& one, const auto& other) {
  return same_bytes(std::as_bytes(std::span(one)), std::as_bytes(std::span(other)));
}

template <class T>
void require_identities(const Comm& comm, T least, T greatest) {
  const std::array<std::pair<Op, T>, 4> identities{
      {{Op::sum, T(0)}, {Op::product, T(1)}, {Op::min, greatest}, {Op::max, least}}};
  for (const auto& [op, identity] : identities) {
    std::array<T, 3> data{T(1), T(1), T(1)};
    comm.exclusive_scan(data, op).get();
    if (comm.rank() == 0) REQUIRE(same_bits(data, std::array{identity, identity, identity}));
  }
}

struct Odd {
  std::array<char, 3> letters{'a', 'b', 'c'};
};

}  // namespace

TEST_CASE("a reduction out of place gives the bits of one in place, and only reads its input", "[sweep]") {
  const Job job;
  for (const std::size_t count : counts_around_the_limits(job)) {
    CAPTURE(count);
    const std::vector<float> mine = rough_floats(count, job.rank);
    std::vector<float> in = mine;
    std::vector<float> in_place = mine;
    std::vector<float> out(count, -1);
    job.world.all_reduce(in_place, Op::avg);
    job.world.all_reduce(in, out, Op::avg).get();
    REQUIRE(same_bits(out, in_place));
    out = mine;
    (job.rank % 2 == 0 ? job.world.all_reduce(in, out, Op::avg) : job.world.all_reduce(out, out, Op::avg)).get();
    REQUIRE(same_bits(out, in_place));

    const int root = job.size / 2;
    in_place = mine;
    out.assign(job.rank == root ? count : 0, -1);
    job.world.reduce(in_place, Op::sum, root);
    job.world.reduce(in, out, Op::sum, root).get();
    if (job.rank == root) REQUIRE(same_bits(out, in_place));
    REQUIRE(same_bits(in, mine));
  }
}

TEST_CASE("a reduction out of place waits for what writes its input, and refuses buffers that do not fit") {
  const Job job;
  std::vector<int> first(job.large, 1);
  std::vector<int> second(job.large);
  job.world.all_reduce(first, Op::sum);
  job.world.all_reduce(first, second, Op::sum).get();
  REQUIRE(second == std::vector<int>(job.large, job.size * job.size));

  const std::span all(first);
  expect_error(Errc::invalid_argument, [&] { job.world.all_reduce(all.first(4), all.subspan(1, 4), Op::sum); },
               {"overlap"});
  expect_error(Errc::invalid_argument, [&] { job.world.all_reduce(all.first(0), all.last(4), Op::sum); },
               {"`in` has 0 elements, but `out` has 4"});
}

TEST_CASE("one value is reduced or gathered with no buffer", "[sweep]") {
  const Job job;
  towline::Promise<void> gate;
  const auto sum = job.world.all_reduce_value(job.rank + 0.5, Op::sum, {.follows = gate.future()});
  const auto all = job.world.all_gather_value(std::array{job.rank, -job.rank});
  gate.set_value();
  REQUIRE(sum.get() == job.size * job.size / 2.0);
  for (int rank = 0; rank < job.size; ++rank) REQUIRE(all.get().at(rank) == std::array{rank, -rank});
  REQUIRE(job.world.all_reduce_value(job.rank == 0, Op::max).get());
  REQUIRE(job.world.all_reduce_value(towline::bfloat16(2), Op::sum).get() == 2.0F * static_cast<float>(job.size));
}

TEST_CASE("a scan gives each rank the prefix up to it, or before it", "[sweep]") {
  const Job job;
  for (const std::size_t count : counts_around_the_limits(job)) {
    CAPTURE(count);
    std::vector<std::uint32_t> inclusive(count);
    std::vector<std::uint32_t> before(count);
    std::vector<std::uint32_t> up_to(count);
    for (std::uint32_t index = 0; index < count; index += 61) {
      inclusive[index] = (index + 1) << job.rank;
      before[index] = (index + 1) * ((1 << job.rank) - 1);
      up_to[index] = before[index] + inclusive[index];
    }
    std::vector<std::uint32_t> exclusive = inclusive;
    when_all(job.world.channel("a").scan(inclusive, Op::sum), job.world.channel("b").exclusive_scan(exclusive, Op::sum))
        .get();
    REQUIRE(same_bits(inclusive, up_to));
    REQUIRE(same_bits(exclusive, before));
  }
  std::array data{1.0};
  expect_error(Errc::invalid_argument, [&] { job.world.scan(data, Op::avg); }, {"scan", "avg"});
  expect_error(Errc::invalid_argument, [&] { job.world.exclusive_scan(data, Op::avg); }, {"exclusive_scan", "avg"});
}

TEST_CASE("a scan of short floats rounds each prefix once", "[sweep]") {
  const Job job;
  for (const std::size_t count : {std::size_t{3}, job.large / 2}) {
    // 2,048 + 1 rounds back to 2,048, so adding the ones in turn would get nowhere.
    std::vector<towline::float16> inclusive(count, job.rank == 0 ? 2048.0F : 1.0F);
    std::vector<towline::float16> exclusive = inclusive;
    job.world.scan(inclusive, Op::sum).get();
    job.world.exclusive_scan(exclusive, Op::sum).get();
    const auto prefix = [&](int terms) {
      return std::vector<towline::float16>(count, terms == 0 ? 0.0F : 2047.0F + static_cast<float>(terms));
    };
    REQUIRE(same_bits(inclusive, prefix(job.rank + 1)));
    REQUIRE(same_bits(exclusive, prefix(job.rank)));
  }
}

TEST_CASE("an exclusive scan gives rank 0 the identity") {
  const Job job;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  require_identities<bool>(job.world, false, true);
  require_identities<std::int8_t>(job.world, -128, 127);
  require_identities<std::uint64_t>(job.world, 0, UINT64_MAX);
  require_identities<double>(job.world, -HUGE_VAL, HUGE_VAL);
  require_identities<towline::float16>(job.world, -infinity, infinity);
  std::array<std::uint16_t, 1> bits{0x0ff0};
  job.world.exclusive_scan(bits, Op::bit_and).get();
  REQUIRE(bits[0] == (job.rank == 0 ? 0xffff : 0x0ff0));
}

TEST_CASE("a typed message of any length arrives, and one that does not fit its type says so") {
  const Job job;
  for (const std::size_t bytes : job.sizes()) {
    const Bytes sent = pattern(bytes - bytes % sizeof(Odd), job.left);
    job.world.send(pattern(sent.size(), job.rank), job.right, {.tag = 5});
    const towline::MessageOf<Odd> message = job.world.recv_vector<Odd>(any_source, {.tag = any_tag}).get();
    REQUIRE(message.status.source == job.left);
    REQUIRE(message.status.tag == 5);
    REQUIRE(same_bits(message.data, sent));
  }
  job.world.send(Bytes(job.large / 8 * 8 + 4), job.right);
  expect_failure(Errc::mismatch, job.world.recv_vector<double>(job.left),
                 {"recv_vector(float64", "no whole number of elements of 8 bytes"});
  job.world.send(std::vector<float>(4), job.right);
  expect_failure(Errc::mismatch, job.world.recv_vector<double>(job.left), {"sent as float32", "takes float64"});
  expect_failure(Errc::timeout, job.world.recv_vector<int>(job.left, {.tag = 9, .timeout = 10ms}));
}

TEST_CASE("a split orders each color by key and then by rank, and makes a new channel each time", "[sweep]") {
  const Job job;
  const Comm reversed = job.world.split(job.rank % 2, -job.rank).get();
  std::vector<int> expected;
  for (int rank = job.size - 1; rank >= 0; --rank) {
    if (rank % 2 == job.rank % 2) expected.push_back(rank);
  }
  REQUIRE(reversed.all_gather_value(job.rank).get() == expected);

  const Comm first = job.world.split(7, 0).get();
  const Comm second = job.world.split(7, 0).get();
  REQUIRE(first.rank() == job.rank);
  REQUIRE(first.name() != second.name());
  first.send(std::array{1}, job.right);
  second.send(std::array{2}, job.right);
  REQUIRE(second.recv_vector<int>(job.left).get().data == std::vector{2});
  REQUIRE(first.recv_vector<int>(job.left).get().data == std::vector{1});

  const Comm without_first = job.world.split(job.rank == 0 ? -1 : 0, 0).get();
  REQUIRE(without_first.valid() == (job.rank != 0));
  if (without_first.valid()) REQUIRE(without_first.all_reduce_value(1, Op::sum).get() == job.size - 1);
}

TEST_CASE("ranks that disagree about one of these calls are told, as is one that waits in vain", "[two]") {
  const Log log;
  const Job job;
  const bool odd = job.rank == 1;
  std::array data{1};
  const auto on = [&](const char* name) { return job.world.channel(name); };
  expect_failure(Errc::mismatch, odd ? on("a").scan(data, Op::sum) : on("a").exclusive_scan(data, Op::sum),
                 {"called scan(1 x int32, sum)", "called exclusive_scan(1 x int32, sum)"});
  expect_failure(Errc::mismatch, odd ? on("b").barrier() : Future<void>(on("b").split(0, 0)), {"split()", "barrier()"});
  expect_failure(Errc::mismatch, on("c").all_reduce_value(1, odd ? Op::max : Op::sum), {"1 x int32, max"});
  if (!odd) expect_failure(Errc::timeout, on("d").split(0, 0, {.timeout = 50ms}), {"split()", "rank 1"});
}
