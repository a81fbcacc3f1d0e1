// The arithmetic of reductions: every op on every type, NaNs, overflow and rounding.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>

#include "api/job.hpp"

namespace {

using towline::bfloat16;
using towline::float16;

/// An element type, with its values seen as doubles, so that one loop can check them all.
struct Element {
  const char* name;
  bool floating;
  bool is_signed;
  double epsilon;
  std::vector<double> (*all_reduce)(const Comm&, const std::vector<double>&, Op);
};

template <class T>
std::vector<double> all_reduce_as(const Comm& comm, const std::vector<double>& values, Op op) {
  using Via = std::conditional_t<std::is_class_v<T>, float, T>;
  constexpr std::size_t capacity = 128;
  T data[capacity] = {};
  ensure(values.size() <= capacity, "the values fit");
  for (std::size_t i = 0; i < values.size(); ++i) data[i] = static_cast<Via>(values[i]);
  comm.all_reduce(Buffer{data, values.size()}, op).get();
  std::vector<double> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) result[i] = static_cast<double>(static_cast<Via>(data[i]));
  return result;
}

constexpr std::array<Element, 13> elements{{
    {"bool", false, false, 0, all_reduce_as<bool>},
    {"int8", false, true, 0, all_reduce_as<std::int8_t>},
    {"uint8", false, false, 0, all_reduce_as<std::uint8_t>},
    {"int16", false, true, 0, all_reduce_as<std::int16_t>},
    {"uint16", false, false, 0, all_reduce_as<std::uint16_t>},
    {"int32", false, true, 0, all_reduce_as<std::int32_t>},
    {"uint32", false, false, 0, all_reduce_as<std::uint32_t>},
    {"int64", false, true, 0, all_reduce_as<std::int64_t>},
    {"uint64", false, false, 0, all_reduce_as<std::uint64_t>},
    {"float16", true, true, 0x1p-10, all_reduce_as<float16>},
    {"bfloat16", true, true, 0x1p-7, all_reduce_as<bfloat16>},
    {"float32", true, true, 0x1p-23, all_reduce_as<float>},
    {"float64", true, true, 0x1p-52, all_reduce_as<double>},
}};

constexpr std::array op_names{"sum", "avg", "product", "min", "max", "bit_and", "bit_or", "bit_xor"};

int combine(Op op, int a, int b) {
  const std::array results{a + b, a + b, a * b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b};
  return results.at(static_cast<std::size_t>(op));
}

}  // namespace

TEST_CASE("every op on every type is right, or is refused with both names", "[sweep]") {
  constexpr int count = 101;  // Whole vectors of any width, and a rest.
  const Job job;
  for (const Element& element : elements) {
    const bool boolean = element.name == std::string_view("bool");
    // Small enough that no type overflows or rounds, on up to five ranks.
    const auto value = [&](int rank, int i) {
      const int draw = std::to_integer<int>(pattern(1, rank * count + i)[0]);
      return boolean ? std::min(draw % 3, 1) : element.is_signed ? draw % 5 - 2 : draw % 4;
    };
    std::vector<double> mine(count);
    for (int i = 0; i < count; ++i) mine[i] = value(job.rank, i);
    for (std::size_t index = 0; index < op_names.size(); ++index) {
      const auto op = static_cast<Op>(index);
      CAPTURE(element.name, op_names.at(index));
      if ((element.floating && op >= Op::bit_and) || (boolean && op == Op::avg)) {
        expect_error(Errc::invalid_argument, [&] { element.all_reduce(job.world, mine, op); },
                     {element.name, op_names.at(index)});
        continue;
      }
      const std::vector<double> got = element.all_reduce(job.world, mine, op);
      int wrong = 0;
      for (int i = 0; i < count; ++i) {
        int exact = value(0, i);
        for (int rank = 1; rank < job.size; ++rank) exact = combine(op, exact, value(rank, i));
        double expected = boolean ? std::min(exact, 1) : exact;
        if (op == Op::avg) expected = element.floating ? expected / job.size : std::trunc(expected / job.size);
        const double tolerance = op == Op::avg ? 4 * element.epsilon : 0;
        wrong += std::abs(got[i] - expected) <= tolerance ? 0 : 1;
      }
      REQUIRE(wrong == 0);
    }
  }
}

TEST_CASE("char and std::byte are reduced as integers") {
  const Job job;
  char letter = 2;
  job.world.all_reduce(one(letter), Op::sum).get();
  REQUIRE(letter == 2 * job.size);
  std::byte bits = std::byte{1} << job.rank;
  job.world.all_reduce(one(bits), Op::bit_xor).get();
  REQUIRE(std::to_integer<int>(bits) == (1 << job.size) - 1);
}

TEST_CASE("short floats have the standard layouts") {
  static_assert(sizeof(float16) == 2 && sizeof(bfloat16) == 2);
  REQUIRE(float16(1.0F).bits == 0x3c00);
  REQUIRE(bfloat16(1.0F).bits == 0x3f80);
}

TEST_CASE("a NaN on any rank gives NaN, and zeros are ordered by sign", "[sweep]") {
  const Job job;
  const double infinity = std::numeric_limits<double>::infinity();
  std::vector<double> nans(99, 1.0);
  for (std::size_t i = job.rank; i < nans.size(); i += job.size) nans[i] = i % 2 == 0 ? NAN : -NAN;
  for (const Element& element : elements) {
    if (!element.floating) continue;
    for (const Op op : {Op::sum, Op::avg, Op::product, Op::min, Op::max}) {
      CAPTURE(element.name, op);
      const auto got = element.all_reduce(job.world, nans, op);
      // One rank has nothing to combine, so its NaN may keep its sign.
      REQUIRE(std::all_of(got.begin(), got.end(),
                          [&](double value) { return std::isnan(value) && (job.size == 1 || !std::signbit(value)); }));
      REQUIRE(element.all_reduce(job.world, {infinity}, op)[0] == infinity);
    }
    std::vector<double> zeros(99, 0.0);
    for (std::size_t i = job.rank; i < zeros.size(); i += job.size) zeros[i] = -0.0;
    for (const double value : element.all_reduce(job.world, zeros, Op::min)) REQUIRE(std::signbit(value));
    for (double& value : zeros) value = -value;
    for (const double value : element.all_reduce(job.world, zeros, Op::max)) REQUIRE_FALSE(std::signbit(value));
  }
}

TEST_CASE("integers wrap, and their average is the wrapped sum divided toward zero", "[sweep]") {
  const Job job;
  const auto reduced = [&](auto value, Op op) {
    job.world.all_reduce(one(value), op).get();
    return value;
  };
  const auto wrapped = static_cast<std::int8_t>(100 * job.size);
  REQUIRE(reduced(std::int8_t{100}, Op::sum) == wrapped);
  REQUIRE(reduced(std::int8_t{100}, Op::avg) == wrapped / job.size);
  REQUIRE(reduced(std::int64_t{job.rank == 0 ? -7 : 0}, Op::avg) == -7 / job.size);
  REQUIRE(reduced(job.rank == 0 ? UINT64_MAX : std::uint64_t{0}, Op::avg) == UINT64_MAX / job.size);
  REQUIRE(reduced(job.rank == 0 ? UINT64_MAX : std::uint64_t{1}, Op::max) == UINT64_MAX);
  REQUIRE(reduced(std::int64_t{INT64_MAX}, Op::product) == (job.size % 2 == 0 ? 1 : INT64_MAX));
}

TEST_CASE("an average is right in every reduction and at every size, even if the sum would overflow", "[sweep]") {
  const Job job;
  const int root = job.size / 2;
  for (const std::size_t slice : {std::size_t{1}, job.config.small_collective_bytes / 2 + 1}) {
    CAPTURE(slice);
    std::vector<float16> everywhere(slice * job.size, 60000.0F - 1024.0F * static_cast<float>(job.rank));
    std::vector<float16> at_root = everywhere;
    std::vector<float16> scattered(slice);
    job.world.reduce_scatter(everywhere, scattered, Op::avg).get();
    job.world.reduce(at_root, Op::avg, root).get();
    job.world.all_reduce(everywhere, Op::avg).get();
    const auto all_near_mean = [&](const std::vector<float16>& values) {
      const float mean = 60000.0F - 512.0F * static_cast<float>(job.size - 1);
      return std::all_of(values.begin(), values.end(), [&](float value) { return std::abs(value - mean) < 200; });
    };
    REQUIRE(all_near_mean(everywhere));
    REQUIRE(all_near_mean(scattered));
    if (job.rank == root) REQUIRE(all_near_mean(at_root));
  }
}

TEST_CASE("a sum that rounds has the same bits on every rank, whichever rank is last", "[sweep]") {
  const Job job;
  for (const std::size_t count : {std::size_t{13}, job.large / sizeof(float)}) {
    std::mt19937 random(job.rank);
    std::vector<float> input(count);
    for (float& value : input)
      value = std::ldexp(static_cast<float>(random()) - 0x1p31F, static_cast<int>(random() % 20));
    std::vector<float> first;
    for (int late = 0; late < job.size; ++late) {
      CAPTURE(count, late);
      std::vector<float> sum = input;
      const auto meeting = job.world.channel("late");
      if (job.rank == late) meeting.barrier().get();
      const auto done = job.world.all_reduce(sum, Op::sum);
      if (job.rank != late) meeting.barrier().get();
      done.get();
      if (late == 0) {
        first = sum;
        job.world.broadcast(first, 0).get();
      }
      REQUIRE(same_bytes(std::as_bytes(std::span(sum)), std::as_bytes(std::span(first))));
    }
  }
}
