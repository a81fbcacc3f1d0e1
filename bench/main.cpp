#include <cstdio>
#include <exception>
#include <stdexcept>

#include "command_line.hpp"
#include "contest.hpp"

namespace bench {
namespace {

int run(const Benchmark& benchmark) {
  constexpr int skipped = 77;
  if (benchmark.prepare && !benchmark.prepare()) return skipped;
  const Job job(benchmark.settings.joined);
  if (benchmark.needs_pairs && job.size() % 2 != 0) {
    throw std::invalid_argument(benchmark.name + " needs an even number of ranks, and has " +
                                std::to_string(job.size()) + ". Start it with mpirun -n 2, or srun --mpi=pmix -n 2");
  }
  Report report(job, benchmark.settings.csv);
  benchmark.run({job, benchmark.settings, report});
  if (report.wrong() > 0) report.note("FAILED: " + std::to_string(report.wrong()) + " values arrived wrong.");
  // The launcher ends the job at the first failing exit, so rank 0 must have printed by then.
  check(MPI_Barrier(MPI_COMM_WORLD));
  return report.wrong() > 0 ? 1 : 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    const auto parsed = bench::parse_command_line(argc, argv);
    const auto* benchmark = std::get_if<bench::Benchmark>(&parsed);
    return benchmark != nullptr ? bench::run(*benchmark) : std::get<int>(parsed);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "towline-bench: %s\n", error.what());
    return 1;
  }
}
