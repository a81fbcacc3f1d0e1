#pragma once

// A job whose ranks are child processes, and run the manual's loop that outlives a lost rank.

#include <atomic>
#include <deque>

#include "joined/hosts.hpp"
#include "joined/ranks.hpp"

using Clock = std::chrono::steady_clock;

/// What a rank has done, in memory that it shares with the test.
struct Record {
  std::atomic<int> steps;
  std::atomic<std::uint64_t> weights;  ///< A hash of all the sums that it has applied.
  std::atomic<int> team_size;
  std::atomic<bool> finished;
  std::atomic<bool> gave_up;
  std::atomic<Clock::time_point> first_loss;
  std::atomic<Clock::time_point> next_sum;  ///< When the first sum after that loss was ready.
  std::array<char, 1024> first_error;
  std::array<char, 1024> last_error;
};

class TrainingJob {
 public:
  struct Plan {
    int size = 4;
    std::size_t count = 1;  ///< The floats in a gradient.
    Config config = settings(true);
    const TwoHosts* hosts = nullptr;  ///< If given, the last `on_second_host` ranks are on the second.
    int on_second_host = size / 2;
  };

  /// Returns once every rank has applied a step.
  explicit TrainingJob(const Plan& plan);
  TrainingJob(const TrainingJob&) = delete;
  TrainingJob& operator=(const TrainingJob&) = delete;
  ~TrainingJob();

  [[nodiscard]] Child& process(int rank) { return processes_.at(rank); }
  [[nodiscard]] const Record& operator[](int rank) const { return shared_->records.at(rank); }
  /// Returns when the signal was sent.
  Clock::time_point kill(int rank);
  /// Waits until each of these ranks has applied a step in a team of just these.
  void require_team(const std::vector<int>& ranks) const;
  /// The same. Then it ends the training, and requires that they have the same steps and weights.
  void require_agreement(const std::vector<int>& ranks);
  /// The ranks that have not been killed.
  [[nodiscard]] const std::vector<int>& alive() const { return alive_; }

 private:
  struct Shared {
    std::atomic<bool> enough;
    std::array<Record, 8> records;
  };

  Shared* shared_;
  std::deque<Child> processes_;
  std::vector<int> alive_;
};
