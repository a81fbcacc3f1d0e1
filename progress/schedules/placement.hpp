#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

namespace towline {

/// Which ranks of a channel share a node. Nodes are numbered in the order of their first ranks.
struct Placement {
  /// `hosts` has a number for each rank, which is the same for those of one node.
  explicit Placement(std::span<const int> hosts) : node_of(hosts.size()), ranks(hosts.size()) {
    std::unordered_map<int, int> numbers;
    for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
      node_of[rank] = numbers.try_emplace(hosts[rank], static_cast<int>(numbers.size())).first->second;
    }
    std::vector<int> sizes(numbers.size());
    for (const int node : node_of) ++sizes[node];
    for (const int size : sizes) starts.push_back(starts.back() + size);
    fewest = std::ranges::min(sizes);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::stable_sort(ranks, {}, [this](int rank) { return node_of[rank]; });
  }

  [[nodiscard]] int nodes() const { return static_cast<int>(starts.size()) - 1; }
  [[nodiscard]] std::span<const int> on(int node) const {
    return std::span(ranks).subspan(starts[node], starts[node + 1] - starts[node]);
  }
  /// A rank's place among those of its node.
  [[nodiscard]] int index_of(int rank) const {
    const std::span<const int> local = on(node_of[rank]);
    return static_cast<int>(std::ranges::lower_bound(local, rank) - local.begin());
  }
  /// Whether some ranks share a node, and not all.
  [[nodiscard]] bool layered() const { return nodes() > 1 && nodes() < std::ssize(ranks); }

  std::vector<int> node_of;
  std::vector<int> ranks;      ///< Node by node.
  std::vector<int> starts{0};  ///< Of each node in `ranks`, and the end.
  int fewest = 0;              ///< The ranks of the smallest node.
};

}  // namespace towline
