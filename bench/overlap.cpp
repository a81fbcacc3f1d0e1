#include "overlap.hpp"

#include <cmath>

#include "benchmarks.hpp"
#include "work.hpp"

namespace bench {
namespace {

enum OverlapFigure : std::uint8_t { communication, compute, both };

constexpr double tolerance = 0.05;  // How far compute alone may stray from its calibration.
constexpr int attempts = 3;
constexpr std::size_t warm_up_elements = 1 << 20;

/// A chain of dependent multiplications, some microseconds per unit. Unlike a vectorised loop, it keeps its speed when
/// the core's other hardware thread is busy. Never inlined, so that every contender runs the same instructions.
[[gnu::noinline]] void crunch(std::size_t units) {
  std::uint64_t value = units;
  for (std::size_t i = 0; i < units * 8192; ++i) {
    value = value * value + 1;
    asm volatile("" : "+r"(value));
  }
}

/// With no work, it only communicates.
Contender entrant(const Job& job, const Workload& load, const Method& method, std::size_t work) {
  return {method.name, method.library, [&job, &load, &method, work](const Turn& turn) {
            Sample sample;
            const auto reduce = [&](std::size_t count, std::size_t amount) {
              load.fill(Pattern::of_rank(job.rank()), count);
              const double seconds = turn.time([&] { method.run(turn, count, amount); });
              turn.barrier();  // A rank that checks early would hold up its peers' last chunks.
              sample.wrong += load.count_wrong(Pattern::of_sum(job.size()), count);
              return seconds;
            };
            reduce(std::min(load.count, warm_up_elements), 0);
            sample.figures = {reduce(load.count, 0)};
            if (work == 0) return sample;
            sample.figures.push_back(turn.time([&] { load.compute(work); }));
            sample.figures.push_back(reduce(load.count, work));
            return sample;
          }};
}

/// The part of the shorter of communication and compute that doing both at once saved, in each round.
Series overlap_of(const Result& result) {
  Series shares = result[both];
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const double moving = result[communication][i];
    const double computing = result[compute][i];
    shares[i] = (moving + computing - shares[i]) / std::min(moving, computing);
  }
  return shares;
}

/// Repeats turns in which other load slowed the compute down: they show any overlap from -100% to 200%.
class Referee {
 public:
  explicit Referee(double calibration) : calibration_(calibration) {}

  Sample undisturbed_turn(const Contest& contest, const Contender& contender) {
    Sample best = contest.take_turn(contender);
    for (int attempt = 1; attempt < attempts && disturbed(best); ++attempt) {
      ++repeated_;
      Sample next = contest.take_turn(contender);
      best.wrong = next.wrong = best.wrong + next.wrong;
      if (next.figures[compute] < best.figures[compute]) best = next;
    }
    kept_.push_back(best.figures[compute]);
    return best;
  }

  void conclude(const Report& report) const {
    if (repeated_ > 0) report.note(std::to_string(repeated_) + " disturbed turn(s) were repeated.");
    const auto strays =
        std::ranges::count_if(kept_, [&](double t) { return std::abs(t / calibration_ - 1) > tolerance; });
    if (strays == 0) return;
    report.note("DISTURBED: in " + std::to_string(strays) + " of " + std::to_string(kept_.size()) +
                " turns, compute alone was more than 5% off its calibration. Repeat on a quiet machine.");
  }

 private:
  [[nodiscard]] bool disturbed(const Sample& sample) const {
    return sample.figures[compute] > calibration_ * (1 + tolerance);
  }

  double calibration_;
  Series kept_;
  int repeated_ = 0;
};

}  // namespace

void compare_overlap(const Contest& contest, const Workload& load, const Method& plain,
                     const std::vector<Method>& methods) {
  const Job& job = contest.job;
  const std::size_t bytes = load.count * sizeof(float);
  const Contender blocking = entrant(job, load, plain, 0);
  const double seconds = std::min(contest.take_turn(blocking).figures[0], contest.take_turn(blocking).figures[0]);
  const std::size_t work = amount_for(contest.settings.compute * seconds, load.compute);
  const double calibration = calibrate([&] { load.compute(work); });
  std::vector<Contender> contenders;
  contenders.reserve(methods.size());
  for (const Method& method : methods) contenders.push_back(entrant(job, load, method, work));

  Referee referee(calibration);
  Result baseline{blocking.name};
  std::vector<Result> results(contenders.size());
  for (std::size_t round = 0; round < contest.settings.rounds; ++round) {
    if (contest.admits(blocking)) baseline.add(contest.take_turn(blocking));
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (contest.admits(contenders[i])) results[i].add(referee.undisturbed_turn(contest, contenders[i]));
    }
  }

  Report& report = contest.report;
  const double bus = 2.0 * static_cast<double>(bytes) * (job.size() - 1) / job.size();
  report.add({bytes, "compute: calibration", {calibration}});
  report.add(
      {bytes, plain.name + ": communication alone", baseline[0], Unit::seconds, baseline.wrong, results[0][0], bus});
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const std::string& name = contenders[i].name;
    const Result& result = results[i];
    const Result towline = i == 0 ? Result{} : results[0];
    report.add(
        {bytes, name + ": communication alone", result[communication], Unit::seconds, {}, towline[communication], bus});
    report.add({bytes, name + ": compute alone", result[compute]});
    report.add({bytes, name + ": both", result[both], Unit::seconds, {}, towline[both]});
    report.add({bytes, name + ": OVERLAP", overlap_of(result), Unit::share, result.wrong});
  }
  referee.conclude(report);
}

void overlap(const Contest& contest) {
  contest.report.table("overlap", "bytes", overlap_description);
  contest.report.note("Towline's path from rank 0: " + contest.job.paths() + ".");
  const std::size_t millisecond = amount_for(1e-3, crunch);
  for (const std::size_t bytes : contest.settings.sizes) {
    std::vector<float> data(bytes / sizeof(float));
    const Workload load{data.size(),
                        [&](Pattern pattern, std::size_t count) {
                          pattern.fill({data.data(), count});
                        },
                        [&](Pattern pattern, std::size_t count) {
                          return pattern.count_wrong({data.data(), count});
                        },
                        crunch};
    const auto with_towline = [&](const Turn& turn, std::size_t count, std::size_t work) {
      const auto done = turn.world.all_reduce(towline::Buffer{data.data(), count}, towline::Op::sum);
      crunch(work);
      done.get();
    };
    const auto blocking = [&](const Turn&, std::size_t count, std::size_t) {
      check(MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
    };
    const auto testing_every = [&](std::size_t interval) {
      return [&data, interval](const Turn&, std::size_t count, std::size_t work) {
        MPI_Request request = MPI_REQUEST_NULL;
        check(MPI_Iallreduce(MPI_IN_PLACE, data.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                             &request));
        for (int done = 0; work > interval; work -= interval) {
          crunch(interval);
          check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
        }
        crunch(work);
        check(MPI_Wait(&request, MPI_STATUS_IGNORE));
      };
    };
    compare_overlap(contest, load, {"MPI_Allreduce", Library::mpi, blocking},
                    {{"Towline", Library::towline, with_towline},
                     {"MPI_Iallreduce", Library::mpi, testing_every(SIZE_MAX)},
                     {"MPI_Test each ms", Library::mpi, testing_every(millisecond)}});
  }
}

}  // namespace bench
