#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "progress/schedules/schedule.hpp"

namespace towline::schedules {

inline constexpr Place in{Area::in};
inline constexpr Place out{Area::out};
inline constexpr Place scratch{Area::scratch};
inline constexpr Place wide{Area::wide};

/// A buffer cut into one block per rank: by a list of counts, or else as evenly as can be.
class Blocks {
 public:
  Blocks(std::size_t total, int ranks) : each_(total / ranks), longer_(total % ranks) {}
  Blocks(std::span<const std::size_t> counts, std::pmr::memory_resource* memory) : starts_(counts.size() + 1, memory) {
    std::partial_sum(counts.begin(), counts.end(), starts_.begin() + 1);
  }
  /// Blocks of `each`, until `total` is used up. The rest are empty.
  static Blocks of_width(std::size_t total, std::size_t each) {
    Blocks blocks(each, 1);
    blocks.end_ = total;
    return blocks;
  }

  [[nodiscard]] std::size_t start(std::size_t block) const {
    return starts_.empty() ? std::min(block * each_ + std::min(block, longer_), end_) : starts_[block];
  }
  [[nodiscard]] std::size_t count(std::size_t block, std::size_t blocks = 1) const {
    return start(block + blocks) - start(block);
  }

 private:
  std::size_t each_ = 0;
  std::size_t longer_ = 0;
  std::size_t end_ = SIZE_MAX;
  std::pmr::vector<std::size_t> starts_;
};

using Visit = std::function<void(Place, std::size_t count)>;
/// Visits the pieces of memory that make up `length` blocks, from block `first` on.
using Pieces = std::function<void(int first, int length, const Visit&)>;

inline Pieces pieces_of(const Blocks& blocks, Place base) {
  return [&blocks, base](int first, int length, const Visit& visit) {
    visit(base + blocks.start(first), blocks.count(first, length));
  };
}

/// A schedule as it is being written. Its rounds may be written in any order.
struct Draft : Schedule {
  std::size_t round = 0;
};

/// Writes one rank's steps among a group of ranks: the whole channel, or some of it. Peers are numbered within the
/// group, modulo its size.
struct Planner {
  /// This rank is `own` among `members`, and `first` is their root.
  [[nodiscard]] Planner among(std::span<const int> members, int own, int first = 0,
                              std::span<const int> weighed = {}) const {
    return {shape, schedule, members, weighed, own, static_cast<int>(members.size()), first};
  }
  /// For how many of the channel's ranks the data of these members stands.
  [[nodiscard]] int weight(int first, int length = 1) const {
    return weights.empty() ? length : weights[first + length] - weights[first];
  }
  [[nodiscard]] int wrap(int peer) const { return (peer % size + size) % size; }

  [[nodiscard]] bool widens() const { return shape.short_floats; }

  void add(Step step) {
    step.peer = ranks.empty() ? wrap(step.peer) : ranks[wrap(step.peer)];
    step.round = schedule.round;
    if (step.to.area == Area::wide && step.count > 0) {
      schedule.wide_count = std::max(schedule.wide_count, step.to.offset + step.count);
    }
    schedule.steps.push_back(step);
  }
  void send(int peer, Place from, std::size_t count) { add({Step::Action::send, peer, count, from}); }
  void receive(int peer, Place to, std::size_t count) {
    const bool is_wide = to.area == Area::wide;
    add({Step::Action::receive, peer, count, {}, to, {.wide_second = is_wide, .wide_result = is_wide}});
  }
  /// `from` stands for `mine` ranks so far, and the peer's message for `theirs`.
  void reduce(int peer, Place to, Place from, std::size_t count, int mine, int theirs) {
    const Shares shares{.first = mine,
                        .second = theirs,
                        .total = shape.size,
                        .wide_first = from.area == Area::wide,
                        .wide_second = widens() && theirs > 1,
                        .wide_result = to.area == Area::wide};
    add({Step::Action::reduce, peer, count, from, to, shares});
  }
  void copy(Place to, Place from, std::size_t count) {
    if (count > 0) add({Step::Action::copy, rank, count, from, to});
  }
  void end_round() { ++schedule.round; }
  /// After the steps for the nth of many peers. It keeps the peers that have data in flight to a fixed number.
  void pace(int nth) {
    if (nth % 8 == 0) end_round();
  }
  void need_scratch(std::size_t count) { schedule.scratch_count = std::max(schedule.scratch_count, count); }

  /// A send and a receive across `distance`. Done for every power of two, they carry word from everyone to everyone.
  /// Binomial trees use the same distances, so a tree is these rounds with data in some of the messages.
  void shift(int distance, Place from, std::size_t sent, Place to, std::size_t received) {
    send(rank + distance, sent > 0 ? from : out, sent);
    receive(rank - distance, received > 0 ? to : out, received);
  }

  /// Copies `in` to scratch, starting from this rank's block.
  void rotate_in() {
    copy(scratch, in + rank * n, (size - rank) * n);
    copy(scratch + (size - rank) * n, in, rank * n);
    end_round();
  }

  const Shape& shape;
  Draft& schedule;
  const std::span<const int> ranks{};    ///< In the channel. Empty if the group is the channel.
  const std::span<const int> weights{};  ///< Running totals. Empty if each member stands for itself.
  const int rank = shape.rank;
  const int size = shape.size;
  const int root = shape.root;
  const int position = wrap(rank - root);  ///< This rank, counted from the root.
  const std::size_t n = shape.count;
};

// The algorithms. The first word of each is the name of its file.
void tree_broadcast(Planner& p, Place data, std::size_t count);
void tree_gather(Planner& p);
void tree_scatter(Planner& p);
void tree_reduce(Planner& p);
void doubling_reduce(Planner& p, Place source, Place result, std::size_t count);
void bruck_barrier(Planner& p);
void bruck_all_gather(Planner& p, const Pieces& pieces, const Place* own = nullptr, int full = -1);
void bruck_reduce_scatter(Planner& p, const Pieces& pieces);
void bruck_all_to_all(Planner& p);
void ring_gather(Planner& p, const Blocks& blocks, int own, Place first, int full = -1);
void ring_all_reduce(Planner& p);
void ring_broadcast(Planner& p);
void direct_gather(Planner& p, const Blocks& blocks);
void direct_scatter(Planner& p, const Blocks& blocks);
void direct_all_to_all(Planner& p, const Blocks& sent, const Blocks& received);
void direct_reduce_scatter(Planner& p, const Pieces& source, Place result);
void direct_reduce(Planner& p);
void nodes_small_broadcast(Planner& p, std::size_t count);
void nodes_small_reduce(Planner& p, Place source, Place result, std::size_t count);
void nodes_broadcast(Planner& p);
void nodes_all_reduce(Planner& p);
void nodes_reduce(Planner& p);
void nodes_reduce_scatter(Planner& p);
void nodes_all_gather(Planner& p, const Blocks& blocks);

}  // namespace towline::schedules
