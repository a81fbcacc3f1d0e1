#pragma once

#include <functional>
#include <string>
#include <variant>

#include "benchmarks.hpp"
#include "settings.hpp"

namespace bench {

struct Benchmark {
  std::string name;
  std::string summary;
  std::function<void(const Contest&)> run;
  bool needs_pairs = false;
  Settings settings;  ///< Its defaults. It has a flag for each field that is set here.
  /// Runs before MPI starts, and says whether the machine has what it takes.
  std::function<bool()> prepare{};
};

/// The benchmark that the arguments choose, with their settings; or an exit status, once help or an error is printed.
std::variant<Benchmark, int> parse_command_line(int argc, char** argv);

}  // namespace bench
