// The other forms of a reduction, beside what a program would write without them.

#include <array>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

void compare_out_of_place(const Contest& contest, std::size_t bytes, bool to_all) {
  using towline::Op;
  const Job& job = contest.job;
  const bool gets_result = to_all || job.rank() == 0;
  std::vector<float> in(bytes / sizeof(float));
  std::vector<float> out(in.size());
  const auto timed = [&](auto call) {
    return [&, call](const Turn& turn) {
      const auto write = [&] {
        Pattern::of_rank(job.rank()).fill(in);
        Pattern::blank().fill(out);
      };
      const double seconds = turn.time_each_anew(write, [&] { call(turn.world); });
      return Sample{{seconds}, gets_result ? Pattern::of_sum(job.size()).count_wrong(out) : 0};
    };
  };
  const auto direct = [&](const towline::Comm& world) {
    (to_all ? world.all_reduce(in, out, Op::sum) : world.reduce(in, out, Op::sum, 0)).get();
  };
  const auto by_copy = [&](const towline::Comm& world) {
    if (gets_result) std::ranges::copy(in, out.begin());
    (to_all ? world.all_reduce(out, Op::sum) : world.reduce(gets_result ? out : in, Op::sum, 0)).get();
  };
  const auto by_mpi = [&](const towline::Comm& /*world*/) {
    const auto count = static_cast<int>(in.size());
    check(to_all ? MPI_Allreduce(in.data(), out.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD)
                 : MPI_Reduce(in.data(), out.data(), count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD));
  };
  contest.compare(bytes,
                  contest.run_iterated({{"Towline", Library::towline, timed(direct)},
                                        {"Towline, a copy and the call in place", Library::towline, timed(by_copy)},
                                        {to_all ? "MPI_Allreduce" : "MPI_Reduce", Library::mpi, timed(by_mpi)}}));
}

}  // namespace

void out_of_place(const Contest& contest) {
  for (const bool to_all : {true, false}) {
    contest.report.table(to_all ? "all_reduce_out_of_place" : "reduce_out_of_place", "bytes",
                         "one call at a time, on floats that were just written");
    for (const std::size_t bytes : contest.settings.sizes) compare_out_of_place(contest, bytes, to_all);
  }
}

void value(const Contest& contest) {
  const auto timed = [&](auto sum_of_ones) {
    return [&, sum_of_ones](const Turn& turn) {
      std::uint64_t wrong = 0;
      const double seconds = turn.time_each([&] { wrong += sum_of_ones(turn.world) != contest.job.size() ? 1 : 0; });
      return Sample{{seconds}, wrong};
    };
  };
  const auto by_value = [](const towline::Comm& world) { return world.all_reduce_value(1.0, towline::Op::sum).get(); };
  const auto by_buffer = [](const towline::Comm& world) {
    std::array sum{1.0};
    world.all_reduce(sum, towline::Op::sum).get();
    return sum[0];
  };
  contest.report.table("value", "bytes", "the sum of one double");
  contest.compare(sizeof(double),
                  contest.run_iterated({{"Towline", Library::towline, timed(by_value)},
                                        {"Towline, all_reduce of one element", Library::towline, timed(by_buffer)}}));
}

}  // namespace bench
