#pragma once

// Contenders take turns, round after round, so that a drift in the machine's speed hits them all alike. A Towline
// runtime lives only during Towline's turns: even an idle one calls into MPI now and then, which would advance the
// baselines' transfers for them. In those turns no other thread calls MPI.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <towline/comm.hpp>

#include "job.hpp"
#include "report.hpp"
#include "settings.hpp"

namespace bench {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

enum class Library : std::uint8_t { towline, mpi };

struct Turn {
  Library library;
  std::size_t iterations;
  towline::Comm world{};  ///< Empty in MPI's turns.

  /// Lines the ranks up, through this turn's library.
  void barrier() const;

  /// The time that `step` takes, started on all ranks together.
  template <class F>
  [[nodiscard]] double time(F step) const {
    barrier();
    const Stopwatch stopwatch;
    step();
    return stopwatch.seconds();
  }

  /// The mean time of `step` when it runs `iterations` times back to back, after a tenth as many to warm up.
  template <class F>
  [[nodiscard]] double time_each(F step) const {
    for (std::size_t i = 0; i < iterations / 10; ++i) step();
    const auto all = [&] {
      for (std::size_t i = 0; i < iterations; ++i) step();
    };
    return time(all) / static_cast<double>(iterations);
  }

  /// The same with `write` before each step, outside the timing. A buffer that is left as it was would be found in both
  /// ends' caches, which no trainer's is.
  template <class W, class F>
  [[nodiscard]] double time_each_anew(W write, F step) const {
    double total = 0;
    for (std::size_t i = 0; i < iterations + iterations / 10; ++i) {
      write();
      const double seconds = time(step);
      if (i >= iterations / 10) total += seconds;
    }
    return total / static_cast<double>(iterations);
  }
};

/// What a rank measured in a turn. Of each figure, the largest on any rank counts.
struct Sample {
  std::vector<double> figures;
  std::uint64_t wrong = 0;
};

struct Contender {
  std::string name;
  Library library;
  std::function<Sample(const Turn&)> run;
};

struct Result {
  std::string name;
  std::vector<Series> figures{};
  std::uint64_t wrong = 0;

  void add(const Sample& sample);
  [[nodiscard]] Series operator[](std::size_t figure) const { return figures.empty() ? Series{} : figures.at(figure); }
};

/// What every benchmark works with. All ranks make the same calls on it, and get the same results.
struct Contest {
  const Job& job;
  const Settings& settings;
  Report& report;

  /// Whether the command line lets it take part.
  [[nodiscard]] bool admits(const Contender& contender) const;

  [[nodiscard]] Sample take_turn(const Contender& contender, std::size_t iterations = 1) const;

  /// One turn each in every round. A contender warms up within its turn.
  [[nodiscard]] std::vector<Result> run(const std::vector<Contender>& contenders) const;

  /// The same, for contenders whose first figure is the time of one iteration. Trial turns find out how many
  /// iterations fill `Settings::seconds`.
  [[nodiscard]] std::vector<Result> run_iterated(const std::vector<Contender>& contenders) const;

  /// Reports each result's first figure as a time. Towline's comes first, and the others are its baselines.
  void compare(std::size_t x, const std::vector<Result>& results, double bus_bytes = 0) const;
};

/// The largest of each figure, and the sum of the wrong values.
Sample of_all_ranks(Sample sample);

}  // namespace bench
