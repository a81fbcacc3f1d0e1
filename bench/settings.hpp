#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace bench {

/// What the command line can change. Each benchmark has its own defaults, and a flag for each field that it reads.
struct Settings {
  std::vector<std::size_t> sizes{};   ///< In bytes.
  std::vector<std::size_t> counts{};  ///< Of operations.
  std::vector<std::size_t> channels{};
  std::vector<std::size_t> threads{};
  std::size_t window = 0;
  double seconds = 0;                  ///< How long a turn should take.
  double compute = 0;                  ///< How long compute should take, as a multiple of the blocking all-reduce.
  std::size_t rounds = 5;              ///< The turns that count, for each contender.
  std::string only{};                  ///< "towline", "mpi", or empty for both.
  std::optional<double> link_gbits{};  ///< The rate of each host's link, or 0 if it is not known.
  std::optional<bool> cuda_aware{};    ///< Whether to hand MPI device pointers too.
  bool joined = false;                 ///< Whether Towline runs in a joined world.
  std::optional<std::string> csv{};    ///< A path, or empty for standard output.
};

}  // namespace bench
