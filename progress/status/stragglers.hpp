#pragma once

#include <algorithm>
#include <map>

#include "progress/status/snapshot.hpp"

namespace towline {

/// Ranks that are habitually the last into a collective.
struct Stragglers {
  std::vector<int> ranks;
  int times = 0;  ///< How often each was among the last.
  int of = 0;     ///< Out of how many collectives for which the ranks were far apart.
  Time late{};    ///< The median of how long after the middle rank it came then. For several ranks, the largest.
};

inline std::vector<Stragglers> find_stragglers(const Picture& picture) {
  using Microseconds = std::int64_t;
  struct Record {
    int uneven = 0;
    std::vector<Microseconds> lateness;
  };
  std::map<std::pair<std::uint64_t, std::size_t>, std::vector<std::pair<Microseconds, int>>> collectives;
  for (int rank = 0; rank < std::ssize(picture.snapshots); ++rank) {
    for (const Stay& stay : picture.snapshots[rank].stays)
      collectives[{stay.collective, stay.ranks}].emplace_back(stay.microseconds, rank);
  }

  std::map<int, Record> records;
  for (auto& [key, stays] : collectives) {
    if (stays.size() != key.second) continue;
    std::ranges::sort(stays);
    const Microseconds middle = stays[stays.size() / 2].first;
    const Microseconds greatest = middle - stays.front().first;
    if (greatest < std::max<Microseconds>(1000, stays.front().first / 10)) continue;
    for (const auto& [stayed, rank] : stays) {
      ++records[rank].uneven;
      if (middle - stayed >= greatest * 3 / 4) records[rank].lateness.push_back(middle - stayed);
    }
  }

  // A slow node's ranks share a line.
  std::map<std::string_view, Stragglers> by_host;
  for (auto& [rank, record] : records) {
    const auto times = static_cast<int>(record.lateness.size());
    if (times < 4 || 3 * times < 2 * record.uneven) continue;
    std::ranges::sort(record.lateness);
    Stragglers& group = by_host[picture.processes[rank].host];
    if (group.ranks.empty() || times < group.times) {
      group.times = times;
      group.of = record.uneven;
    }
    group.late = std::max<Time>(group.late, std::chrono::microseconds(record.lateness[times / 2]));
    group.ranks.push_back(rank);
  }
  std::vector<Stragglers> groups;
  groups.reserve(by_host.size());
  for (auto& [host, group] : by_host) groups.push_back(std::move(group));
  std::ranges::sort(groups, std::greater(), &Stragglers::late);
  return groups;
}

}  // namespace towline
