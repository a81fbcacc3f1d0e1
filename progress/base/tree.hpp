#pragma once

#include <vector>

namespace towline {

/// The tree along which control envelopes travel, over the ranks of the world or of a channel. Its root is rank 0.
struct Tree {
  /// Whether there are too many ranks for each to speak to all the others.
  [[nodiscard]] bool is_large(int size) const { return size > fan_out * fan_out; }

  [[nodiscard]] int parent(int rank) const { return (rank - 1) / fan_out; }

  [[nodiscard]] std::vector<int> children(int rank, int size) const {
    std::vector<int> ranks;
    for (int child = rank * fan_out + 1; child < size && parent(child) == rank; ++child) ranks.push_back(child);
    return ranks;
  }

  [[nodiscard]] int depth(int rank) const {
    int levels = 0;
    for (; rank > 0; rank = parent(rank)) ++levels;
    return levels;
  }

  int fan_out = 8;
};

}  // namespace towline
