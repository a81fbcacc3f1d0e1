#pragma once

// How much of an all-reduce hides behind compute, on any kind of memory.

#include <functional>
#include <string>
#include <vector>

#include "contest.hpp"
#include "pattern.hpp"

namespace bench {

inline constexpr const char* overlap_description =
    "a float sum beside fixed work. Overlap = (communication + compute - both) / the shorter one";

/// A buffer of `count` floats, and work that does not touch it.
struct Workload {
  std::size_t count;
  std::function<void(Pattern, std::size_t count)> fill;
  std::function<std::uint64_t(Pattern, std::size_t count)> count_wrong;
  std::function<void(std::size_t work)> compute;
};

/// A way to sum the buffer's first `count` floats over the ranks, and to compute as well.
struct Method {
  std::string name;
  Library library;
  std::function<void(const Turn&, std::size_t count, std::size_t work)> run;
};

/// The work is sized by the time of `plain`, which only communicates. Towline's method comes first.
void compare_overlap(const Contest& contest, const Workload& load, const Method& plain,
                     const std::vector<Method>& methods);

}  // namespace bench
