#pragma once

// Who waits for whom in a job's picture, down to the root causes.

#include "progress/status/snapshot.hpp"

namespace towline {

/// One line of an explanation.
struct Blame {
  std::vector<int> ranks;
  std::string text;
  std::string_view cause{};       ///< Set where a chain ends, to a name that docs/status-json.md lists.
  int holder = 0;                 ///< The rank that holds the near misses of `receive`.
  const Wait* receive = nullptr;  ///< The wait that this line explains, if it has near misses.
};

/// An operation that is late, and why.
struct Finding {
  [[nodiscard]] bool stuck() const;

  const Wait* wait = nullptr;  ///< In the picture.
  std::vector<int> ranks;      ///< Those that wait in it.
  std::string headline;
  std::vector<Blame> chain;
};

/// Explains every wait of at least `late`, each once.
std::vector<Finding> diagnose(const Picture& picture, Time late);

/// The chain behind one wait of `rank`.
std::vector<Blame> chain_behind(const Picture& picture, Time late, int rank, const Wait& wait);

/// A line for each near miss of a rank's receive, each behind a line break and `indent`.
std::string lines_of_near_misses(int rank, const Wait& receive, std::string_view indent);

/// A chain's lines, each behind a line break and `indent`. A long one loses its middle.
std::string lines_of(std::span<const Blame> chain, std::string_view indent);

/// Such as "rank 5 (node-b, pid 4312)" or "ranks 0-3, 6 (on node-a)". They are sorted.
std::string ranks_in_words(std::span<const int> ranks, std::span<const ProcessId> processes);
/// The same, for before a verb in the singular.
std::string subject(std::span<const int> ranks, std::span<const ProcessId> processes);

}  // namespace towline
