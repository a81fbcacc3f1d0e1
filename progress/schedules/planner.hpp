#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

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
  /// A planner for some of the ranks. This rank is `members[own]`, and their root is `members[group_root]`.
  [[nodiscard]] Planner among(std::span<const int> members, int own, int group_root = 0,
                              std::span<const int> group_weights = {}) const {
    return {shape, schedule, members, group_weights, own, static_cast<int>(members.size()), group_root};
  }
  /// For how many of the channel's ranks the data of these members stands.
  [[nodiscard]] int weight(int first, int length = 1) const {
    return weights.empty() ? length : weights[first + length] - weights[first];
  }
  [[nodiscard]] int wrap(int peer) const { return (peer % size + size) % size; }

  [[nodiscard]] bool widens() const { return shape.short_floats; }
  [[nodiscard]] std::pmr::memory_resource* memory() const { return schedule.steps.get_allocator().resource(); }
  [[nodiscard]] Blocks even_blocks() const { return {n * size, size}; }
  [[nodiscard]] Blocks counted_blocks(std::span<const std::size_t> counts) const { return {counts, memory()}; }

  void add(Step step) {
    step.peer = ranks.empty() ? wrap(step.peer) : ranks[wrap(step.peer)];
    step.round = schedule.round;
    if (step.to.area == Area::wide && step.count > 0) {
      schedule.wide_count = std::max(schedule.wide_count, step.to.offset + step.count);
    }
    schedule.steps.push_back(step);
  }
  void send(int peer, Place from, std::size_t count) {
    add({.action = Step::Action::send, .peer = peer, .count = count, .from = from});
  }
  void receive(int peer, Place to, std::size_t count) {
    const bool is_wide = to.area == Area::wide;
    const Shares shares{.wide_second = is_wide, .wide_result = is_wide};
    add({.action = Step::Action::receive, .peer = peer, .count = count, .to = to, .shares = shares});
  }
  /// `from` stands for `mine` ranks so far, and the peer's message for `theirs`.
  void reduce(int peer, Place to, Place from, std::size_t count, int mine, int theirs) {
    const Shares shares{.first = mine,
                        .second = theirs,
                        .total = shape.size,
                        .wide_first = from.area == Area::wide,
                        .wide_second = widens() && theirs > 1,
                        .wide_result = to.area == Area::wide};
    add({.action = Step::Action::reduce, .peer = peer, .count = count, .from = from, .to = to, .shares = shares});
  }
  void copy(Place to, Place from, std::size_t count) {
    if (count > 0) add({.action = Step::Action::copy, .peer = rank, .count = count, .from = from, .to = to});
  }
  void fill(Place to, std::size_t count) {
    need_scratch(count);
    if (count > 0) add({.action = Step::Action::fill, .peer = rank, .count = count, .from = scratch, .to = to});
  }
  /// This rank's part, if it has one, in moving data from the member `sender` to the member `receiver`.
  void move(int sender, Place from, int receiver, Place to, std::size_t count) {
    if (rank == sender && rank == receiver) return copy(to, from, count);
    if (rank == sender) send(receiver, from, count);
    if (rank == receiver) receive(sender, to, count);
  }
  void end_round() { ++schedule.round; }
  /// Call it after the steps for the nth of many peers. It ends rounds so that few peers have data in flight at once.
  void pace(int nth) {
    if (nth % 8 == 0) end_round();
  }
  /// Calls `steps_for(peer)` for every other member, starting after this one, and paces the rounds.
  void each_peer(auto steps_for) {
    for (int distance = 1; distance < size; ++distance) {
      steps_for(wrap(rank + distance));
      pace(distance);
    }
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

/// Where an all-gather's data is at the start, apart from each rank's block being in its place.
struct GatherStart {
  std::optional<Place> own_block{};  ///< Where to read this rank's block, while it is being copied to its place.
  int complete_rank = -1;            ///< A rank that has all the blocks already.
};

// The algorithms. The first word of each is the name of its file.
void tree_broadcast(Planner& p, Place data, std::size_t count);
void tree_gather(Planner& p);
void tree_scatter(Planner& p);
void tree_reduce(Planner& p);
void doubling_reduce(Planner& p, Place source, Place result, std::size_t count);
void bruck_barrier(Planner& p);
void bruck_all_gather(Planner& p, const Pieces& pieces, const GatherStart& start = {});
void bruck_reduce_scatter(Planner& p, const Pieces& pieces);
void bruck_all_to_all(Planner& p);
void ring_gather(Planner& p, const Blocks& blocks, const GatherStart& start);
void ring_all_reduce(Planner& p);
void ring_broadcast(Planner& p);
void direct_gather(Planner& p, const Blocks& blocks);
void direct_scatter(Planner& p, const Blocks& blocks);
void direct_all_to_all(Planner& p, const Blocks& sent, const Blocks& received);
void direct_reduce_scatter(Planner& p, const Pieces& source, Place result);
void direct_reduce(Planner& p);
void scan_by_doubling(Planner& p, bool exclusive);
void scan_along_chain(Planner& p, bool exclusive);
void nodes_barrier(Planner& p);
void nodes_small_broadcast(Planner& p, std::size_t count);
void nodes_small_reduce(Planner& p, Place source, Place result, std::size_t count);
void nodes_broadcast(Planner& p);
void nodes_all_reduce(Planner& p);
void nodes_reduce(Planner& p);
void nodes_reduce_scatter(Planner& p);
void nodes_all_gather(Planner& p, const Blocks& blocks);

/// Makes a schedule that works in place on `count` elements of `out` take its data from `in`. Its steps are in order.
void take_out_of_place(Schedule& schedule, std::size_t count, int rank);

}  // namespace towline::schedules
