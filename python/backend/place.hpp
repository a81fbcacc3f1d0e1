#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/hash.h>

namespace towline::pytorch {

using Ranks = std::vector<std::uint64_t>;

inline Ranks all_ranks(std::size_t count) {
  Ranks ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// Where a group lies in its world.
struct Place {
  /// That of the group's members `ranks`, in that order, who all give the same `child_name`.
  [[nodiscard]] Place part(const Ranks& ranks, const std::string& child_name) const {
    // Groups may descend from each other without end, and a name has a limit.
    Place child{.name = c10::sha1(name + "/" + child_name).str()};
    for (const std::uint64_t rank : ranks) {
      child.world_ranks.push_back(world_ranks.at(rank));
      child.default_ranks.push_back(global_rank(rank));
    }
    return child;
  }

  [[nodiscard]] std::uint64_t global_rank(std::uint64_t rank) const {
    return default_ranks.empty() ? rank : default_ranks.at(rank);
  }
  [[nodiscard]] Ranks global_ranks() const {
    return default_ranks.empty() ? all_ranks(world_ranks.size()) : default_ranks;
  }

  std::string name;  ///< The members have it in common, and no other group of theirs has it.
  Ranks world_ranks{};
  Ranks default_ranks{};  ///< Empty if it is the default group, or needs none.
};

}  // namespace towline::pytorch
