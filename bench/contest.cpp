#include "contest.hpp"

#include <algorithm>

#include <towline/runtime.hpp>

namespace bench {
namespace {

std::vector<Result> run_rounds(const Contest& contest, const std::vector<Contender>& contenders,
                               const std::vector<std::size_t>& iterations) {
  std::vector<Result> results;
  results.reserve(contenders.size());
  for (const Contender& contender : contenders) results.push_back({contender.name});
  for (std::size_t round = 0; round < contest.settings.rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (contest.admits(contenders[i])) results[i].add(contest.take_turn(contenders[i], iterations[i]));
    }
  }
  return results;
}

}  // namespace

void Turn::barrier() const {
  // A rank that waited long may be asleep, and leaves the first barrier late.
  for (int i = 0; i < 2; ++i) {
    if (library == Library::towline) {
      world.barrier().get();
    } else {
      check(MPI_Barrier(MPI_COMM_WORLD));
    }
  }
}

void Result::add(const Sample& sample) {
  figures.resize(sample.figures.size());
  for (std::size_t i = 0; i < figures.size(); ++i) figures[i].push_back(sample.figures[i]);
  wrong += sample.wrong;
}

Sample Contest::take_turn(const Contender& contender, std::size_t iterations) const {
  Sample sample;
  if (contender.library == Library::towline) {
    const towline::Runtime runtime = job.start_runtime();
    sample = contender.run({Library::towline, iterations, runtime.world()});
  } else {
    sample = contender.run({Library::mpi, iterations});
  }
  return of_all_ranks(std::move(sample));
}

Sample of_all_ranks(Sample sample) {
  const int figures = static_cast<int>(sample.figures.size());
  check(MPI_Allreduce(MPI_IN_PLACE, sample.figures.data(), figures, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD));
  check(MPI_Allreduce(MPI_IN_PLACE, &sample.wrong, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD));
  return sample;
}

bool Contest::admits(const Contender& contender) const {
  return settings.only != (contender.library == Library::towline ? "mpi" : "towline");
}

std::vector<Result> Contest::run(const std::vector<Contender>& contenders) const {
  return run_rounds(*this, contenders, std::vector<std::size_t>(contenders.size(), 1));
}

std::vector<Result> Contest::run_iterated(const std::vector<Contender>& contenders) const {
  constexpr double most_iterations = 1e5;
  constexpr std::size_t second_trial = 20;
  std::vector<std::size_t> iterations(contenders.size());
  std::vector<std::uint64_t> wrong(contenders.size());
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    if (!admits(contenders[i])) continue;
    const auto trial = [&](std::size_t length) {
      const Sample sample = take_turn(contenders[i], length);
      wrong[i] += sample.wrong;
      return static_cast<std::size_t>(std::clamp(settings.seconds / sample.figures.at(0), 2.0, most_iterations));
    };
    iterations[i] = trial(1);
    if (iterations[i] > second_trial) iterations[i] = trial(second_trial);
  }
  std::vector<Result> results = run_rounds(*this, contenders, iterations);
  for (std::size_t i = 0; i < results.size(); ++i) results[i].wrong += wrong[i];
  return results;
}

void Contest::compare(std::size_t x, const std::vector<Result>& results, double bus_bytes) const {
  for (const Result& result : results) {
    const Series towline = &result == &results.front() ? Series{} : results.front()[0];
    report.add({x, result.name, result[0], Unit::seconds, result.wrong, towline, bus_bytes});
  }
}

}  // namespace bench
