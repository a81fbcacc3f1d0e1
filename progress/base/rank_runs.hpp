#pragma once

#include <span>
#include <string>

#include <spdlog/fmt/fmt.h>

namespace towline {

struct RankRuns {
  std::string text;     ///< Such as "0-2, 7, 5", or "0-2, 7 and 9 more".
  bool is_cut = false;  ///< It leaves some ranks unnamed.
};

/// Lists the ranks in their order, with consecutive ones as one run.
inline RankRuns runs_of(std::span<const int> ranks, std::size_t most_runs) {
  std::string text;
  for (std::size_t first = 0, last = 0, runs = 0; first < ranks.size(); first = ++last) {
    if (++runs > most_runs) return {.text = text + fmt::format(" and {} more", ranks.size() - first), .is_cut = true};
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text +=
        fmt::format("{}{}{}", first > 0 ? ", " : "", ranks[first], last > first ? fmt::format("-{}", ranks[last]) : "");
  }
  return {.text = text};
}

}  // namespace towline
