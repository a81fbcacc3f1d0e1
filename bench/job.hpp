#pragma once

#include <mpi.h>

#include <cstddef>
#include <string>
#include <vector>

#include <towline/runtime.hpp>

namespace bench {

/// Throws unless an MPI call returned success.
void check(int code);

/// Where a rank runs.
struct Placement {
  std::string host;
  std::vector<int> cpus;
};

/// The ranks that the launcher started, with MPI running and no Towline runtime alive.
class Job {
 public:
  /// With `joined`, its runtimes are joined worlds.
  explicit Job(bool joined = false);

  /// All ranks call it together.
  [[nodiscard]] towline::Runtime start_runtime() const { return joined_ ? join({}) : towline::Runtime(); }
  [[nodiscard]] static towline::Runtime join(const towline::Config& config);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(placements_.size()); }
  /// The settings that a runtime gets from the environment.
  [[nodiscard]] const towline::Config& config() const { return config_; }
  [[nodiscard]] const std::vector<Placement>& placements() const { return placements_; }
  /// How a runtime of this rank reaches the others, in words.
  [[nodiscard]] const std::string& paths() const { return paths_; }
  [[nodiscard]] std::size_t hosts() const;
  [[nodiscard]] std::size_t fewest_on_a_host() const;
  /// Whether some host has more ranks than the CPUs that they may use.
  [[nodiscard]] bool oversubscribed() const;

  /// Point-to-point benchmarks pair the lower half of the ranks, which lead, with the upper half.
  [[nodiscard]] bool leads() const { return rank_ < size() / 2; }
  [[nodiscard]] int partner() const { return (rank_ + size() / 2) % size(); }

  /// Every rank's `text`, in order. All ranks call it together.
  [[nodiscard]] static std::vector<std::string> share(const std::string& text);

 private:
  bool joined_;
  int rank_ = 0;
  towline::Config config_;
  std::string paths_;
  std::vector<Placement> placements_;
};

/// The MPI library's name and version.
std::string mpi_library();

/// Sorted numbers, written as "0-3,8".
std::string number_list(const std::vector<int>& numbers);

}  // namespace bench
