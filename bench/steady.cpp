// What a warm runtime allocates.

#include <algorithm>
#include <span>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "memory.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

using Start = std::function<towline::Future<void>(const towline::Comm&, std::span<float>)>;

/// Allocations per operation on two floats, started in windows. `expected` is the outcome of each window.
Sample allocations(const Contest& contest, const Turn& turn, std::size_t count, const Start& start, Pattern expected) {
  const std::size_t window = contest.settings.window;
  const std::size_t windows = (count + window - 1) / window;
  std::vector<float> data(2 * window);
  std::vector<towline::Future<void>> futures;
  std::uint64_t wrong = 0;
  const auto run = [&] {
    for (std::size_t repeat = 0; repeat < windows; ++repeat) {
      Pattern::of_rank(contest.job.rank()).fill(data);
      for (std::size_t i = 0; i < window; ++i) futures.push_back(start(turn.world, std::span(data).subspan(2 * i, 2)));
      for (; !futures.empty(); futures.pop_back()) futures.back().get();
      wrong += expected.count_wrong(data);
    }
  };
  run();
  turn.barrier();
  return {{static_cast<double>(count_allocations(run)) / static_cast<double>(windows * window)}, wrong};
}

/// How far the resident memory rises while `move` runs.
Contender extra_memory(const Job& job, const std::string& name, Library library, std::span<float> data,
                       Pattern expected, const std::function<void(const Turn&)>& move) {
  return {name, library, [&job, data, expected, move](const Turn& turn) {
            Pattern::of_rank(job.rank()).fill(data);
            turn.barrier();
            const double before = settle_memory();
            move(turn);
            return Sample{{std::max(0.0, peak_memory() - before)}, expected.count_wrong(data)};
          }};
}

}  // namespace

void steady(const Contest& contest) {
  const Job& job = contest.job;
  Report& report = contest.report;
  const Pattern sent = Pattern::of_rank(std::min(job.rank(), job.partner()));
  const Pattern sum = Pattern::of_sum(job.size());
  const Start message = [&](const towline::Comm& comm, std::span<float> data) -> towline::Future<void> {
    if (job.leads()) return comm.send(data, job.partner());
    return comm.recv(data, job.partner());
  };
  const Start all_reduce = [](const towline::Comm& comm, std::span<float> data) {
    return comm.all_reduce(data, towline::Op::sum);
  };

  report.table("allocations", "count", "calls of operator new per 8-byte operation, after as many to warm up");
  for (const std::size_t count : contest.settings.counts) {
    const auto results = contest.run({
        {"Towline: send or recv", Library::towline,
         [&](const Turn& turn) { return allocations(contest, turn, count, message, sent); }},
        {"Towline: all_reduce", Library::towline,
         [&](const Turn& turn) { return allocations(contest, turn, count, all_reduce, sum); }},
    });
    for (const Result& result : results) report.add({count, result.name, result[0], Unit::count, result.wrong});
  }

  report.table("extra_memory", "bytes", "the rise in resident memory during one operation");
  for (const std::size_t bytes : contest.settings.sizes) {
    std::vector<float> data(bytes / sizeof(float));
    const int count = static_cast<int>(data.size());
    const auto results = contest.run({
        extra_memory(job, "Towline: send or recv", Library::towline, data, sent,
                     [&](const Turn& turn) { message(turn.world, data).get(); }),
        extra_memory(job, "Towline: all_reduce", Library::towline, data, sum,
                     [&](const Turn& turn) { all_reduce(turn.world, data).get(); }),
        extra_memory(job, "MPI_Allreduce", Library::mpi, data, sum,
                     [&](const Turn&) {
                       check(MPI_Allreduce(MPI_IN_PLACE, data.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
                     }),
    });
    for (const Result& result : results) report.add({bytes, result.name, result[0], Unit::bytes, result.wrong});
  }
}

}  // namespace bench
