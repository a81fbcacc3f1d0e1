// 16-bit floats add up in float. In their own type, these values would be lost.
// Where the test has several nodes, the even ranks share one and the odd ranks another.

#include "api/job.hpp"

namespace {

/// Requires that every reducing collective, at every size, turns the ranks' `own` values into `expected`.
template <class T>
void check_reductions(const Job& job, Op op, T own, T expected) {
  const auto all_are = [](const std::vector<T>& values, T wanted) {
    return std::ranges::all_of(values, [&](T value) { return value.bits == wanted.bits; });
  };
  const int root = job.size - 1;
  const std::size_t small = job.config.small_collective_bytes;
  for (const std::size_t bytes : {3 * sizeof(T), small / 2, 2 * small, job.large}) {
    const std::size_t count = bytes / sizeof(T) + 1;
    CAPTURE(op, count);
    std::vector<T> everywhere(count, own);
    std::vector<T> rooted(count, own);
    const std::size_t block = count / job.size + 1;
    const std::vector<T> blocks(block * job.size, own);
    std::vector<T> scattered(block);
    when_all(job.world.all_reduce(everywhere, op), job.world.reduce(rooted, op, root),
             job.world.reduce_scatter(blocks, scattered, op))
        .get();
    CHECK(all_are(everywhere, expected));
    CHECK(all_are(rooted, job.rank == root ? expected : own));
    CHECK(all_are(scattered, expected));
  }
}

/// `value_of` gives each rank's value. Their sums and products must be exact in `float`.
template <class T>
void check_floats(const Job& job, Op op, const std::function<float(int rank)>& value_of) {
  float exact = value_of(0);
  for (int rank = 1; rank < job.size; ++rank) {
    exact = op == Op::product ? exact * value_of(rank) : exact + value_of(rank);
  }
  if (op == Op::avg) exact /= static_cast<float>(job.size);
  check_reductions<T>(job, op, value_of(job.rank), exact);
}

/// `big` is a power of two whose neighbours in `T` are 8 above it and 4 below.
template <class T>
void check_small_terms(const Job& job, float big) {
  for (const Op op : {Op::sum, Op::avg}) {
    check_floats<T>(job, op, [big](int rank) { return rank == 0 ? big : (rank == 1 ? -big : 1.0F); });
  }
  check_floats<T>(job, Op::product, [big](int rank) { return rank == 0 ? 1 + 24 / big : 1.25F; });
}

}  // namespace

TEST_CASE("a float16 result that fits is right, though a node's part of it does not fit", "[sweep]") {
  const Job job;
  check_floats<towline::float16>(job, Op::sum, [](int rank) { return rank % 2 == 0 ? 49152.0F : -49152.0F; });
  check_floats<towline::float16>(job, Op::product, [](int rank) { return rank % 2 == 0 ? 0x1p14F : 0x1p-14F; });
}

TEST_CASE("a reduction of short floats is rounded once, at every size", "[sweep]") {
  const Job job;
  check_small_terms<towline::bfloat16>(job, 1024);
  check_small_terms<towline::float16>(job, 8192);
}

TEST_CASE("an average of float16 is right at both ends of its range", "[sweep]") {
  const Job job;
  check_floats<towline::float16>(job, Op::avg, [](int /*rank*/) { return 65504.0F; });
  check_floats<towline::float16>(job, Op::avg, [](int rank) { return rank % 2 == 0 ? 0x1p-24F : 0.0F; });
}
