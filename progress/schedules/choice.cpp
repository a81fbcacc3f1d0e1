// Picks the algorithm for a collective. Every rank must pick the same, so only what all of them know may count.

#include <optional>

#include "progress/base/assert.hpp"
#include "progress/schedules/planner.hpp"

namespace towline {
namespace schedules {
namespace {

/// Rings and direct exchanges take a round per rank, so many ranks need more data to repay them.
bool is_small(const Planner& p, std::size_t total, int rounds) {
  return total <= p.shape.small_count * std::max(1, rounds / 16);
}
bool is_small(const Planner& p, std::size_t total) { return is_small(p, total, p.size); }

/// Every rank reduces the whole, by `reduce`, and keeps what is its own.
void reduce_whole(Planner& p, void (*reduce)(Planner&, Place, Place, std::size_t)) {
  const bool scatters = p.shape.kind == Kind::reduce_scatter;
  const std::size_t count = scatters ? p.n * p.size : p.n;
  if (p.shape.kind == Kind::all_reduce || (!scatters && p.rank == p.root)) return reduce(p, out, out, count);
  p.need_scratch(3 * count);
  reduce(p, scatters ? in : out, scratch + 2 * count, count);
  p.end_round();
  if (scatters) p.copy(out, scratch + 2 * count + p.rank * p.n, p.n);
}

void flat_all_reduce(Planner& p) {
  const bool has_medium = p.size > 3;
  if (has_medium ? p.n <= p.shape.small_count : is_small(p, p.n)) return reduce_whole(p, doubling_reduce);
  if (!has_medium || p.n / p.size > p.shape.small_count) return ring_all_reduce(p);
  const Blocks blocks(p.n, p.size);
  bruck_reduce_scatter(p, pieces_of(blocks, out));
  bruck_all_gather(p, pieces_of(blocks, out));
}

Blocks gathered_blocks(const Planner& p) {
  if (!has_counts(p.shape.kind)) return {p.n * p.size, p.size};
  return {p.shape.out_counts, p.schedule.steps.get_allocator().resource()};
}

/// Treats all ranks alike, wherever they are.
void plan_flat(Planner& p) {
  std::pmr::memory_resource* memory = p.schedule.steps.get_allocator().resource();
  const Shape& shape = p.shape;
  const Blocks even(p.n * p.size, p.size);
  const bool one_small = is_small(p, p.n);
  const bool all_small = is_small(p, p.n * p.size);
  switch (shape.kind) {
    case Kind::broadcast:
      if (one_small || p.size <= 2) {
        tree_broadcast(p, out, p.n);
      } else {
        ring_broadcast(p);
      }
      break;
    case Kind::all_reduce: flat_all_reduce(p); break;
    case Kind::reduce:
      if (one_small || p.size <= 3) {
        tree_reduce(p);
      } else {
        direct_reduce(p);
      }
      break;
    case Kind::gather:
      if (all_small) {
        tree_gather(p);
      } else {
        bruck_barrier(p);
        direct_gather(p, even);
      }
      break;
    case Kind::scatter:
      if (all_small) {
        tree_scatter(p);
      } else {
        bruck_barrier(p);
        direct_scatter(p, even);
      }
      break;
    case Kind::all_gather:
    case Kind::all_gather_v: {
      const Blocks blocks = gathered_blocks(p);
      p.copy(out + blocks.start(p.rank), in, blocks.count(p.rank));
      return is_small(p, blocks.start(p.size)) ? bruck_all_gather(p, pieces_of(blocks, out), &in)
                                               : ring_gather(p, blocks, p.rank, in);
    }
    case Kind::reduce_scatter:
      if (all_small && p.size > 3) {
        reduce_whole(p, doubling_reduce);
      } else {
        direct_reduce_scatter(p, pieces_of(even, in), out);
      }
      break;
    case Kind::all_to_all:
      if (all_small && p.size > 3) {
        bruck_all_to_all(p);
      } else {
        direct_all_to_all(p, even, even);
      }
      break;
    case Kind::gather_v: direct_gather(p, {shape.out_counts, memory}); break;
    case Kind::scatter_v: direct_scatter(p, {shape.in_counts, memory}); break;
    case Kind::all_to_all_v: direct_all_to_all(p, {shape.in_counts, memory}, {shape.out_counts, memory}); break;
    default:
      TOWLINE_ASSERT(shape.kind == Kind::barrier);  // Every other kind has its case.
      bruck_barrier(p);
  }
  // No rank knows all the counts of these. Receivers check them, so the others must wait to hear that all was well.
  if (has_counts(shape.kind)) {
    p.end_round();
    bruck_barrier(p);
  }
}

/// Returns false, having planned nothing, if the placement is of no use to this call.
bool plan_by_node(Planner& p) {
  const Kind kind = p.shape.kind;
  const bool layered = p.shape.placement->layered();
  const std::size_t total = kind == Kind::reduce_scatter ? p.n * p.size : p.n;
  // Between nodes, the large forms of these take a round for each node.
  const bool linear =
      p.shape.short_floats || kind == Kind::reduce || kind == Kind::reduce_scatter || kind == Kind::broadcast;
  const bool small = is_small(p, total, layered ? (linear ? p.shape.placement->nodes() : 1) : p.size);
  if (reduces(kind) && small) {
    reduce_whole(p, layered ? nodes_small_reduce : doubling_reduce);
    return true;
  }
  switch (kind) {
    case Kind::barrier: break;
    case Kind::all_reduce: nodes_all_reduce(p); return true;
    case Kind::reduce: nodes_reduce(p); break;
    case Kind::reduce_scatter: nodes_reduce_scatter(p); break;
    case Kind::broadcast:
      if (small) {
        nodes_small_broadcast(p, p.n);
        return true;
      }
      nodes_broadcast(p);
      break;
    case Kind::all_gather:
    case Kind::all_gather_v: {
      const Blocks blocks = gathered_blocks(p);
      if (is_small(p, blocks.start(p.size))) return false;
      nodes_all_gather(p, blocks);
      break;
    }
    default: return false;
  }
  nodes_small_broadcast(p, 0);  // The data alone would not carry word from every rank to every rank.
  return true;
}

}  // namespace
}  // namespace schedules

Schedule plan(const Shape& shape, std::pmr::memory_resource* memory) {
  using namespace schedules;
  Draft draft{{std::pmr::vector<Step>(memory)}};
  draft.steps.reserve(4);
  Shape placed = shape;
  Planner p{placed, draft};
  const bool layered = shape.placement != nullptr && shape.placement->layered();
  // The schedules by node are also those that add short floats up in `float`. To them, a flat channel is one node.
  const bool widens = shape.short_floats && shape.size > 2;
  std::optional<Placement> one_node;
  if (widens && !layered) placed.placement = &one_node.emplace(std::vector<int>(shape.size));
  if (!(layered || widens) || !plan_by_node(p)) plan_flat(p);

  if (!std::ranges::is_sorted(draft.steps, {}, &Step::round)) std::ranges::stable_sort(draft.steps, {}, &Step::round);
  return draft;
}

}  // namespace towline
