// One planning function for each collective, which picks its algorithm. Every rank must pick the same, so the choice
// may depend only on what all of them know.

#include <optional>

#include "progress/base/assert.hpp"
#include "progress/schedules/planner.hpp"

namespace towline {
namespace schedules {
namespace {

/// Whether some of the ranks share a node, and not all.
bool is_layered(const Shape& shape) { return shape.placement != nullptr && shape.placement->layered(); }

/// Whether to use the schedules of nodes.cpp. Only they add 16-bit floats up in `float`, so they run on one node too.
bool by_node(const Shape& shape) { return is_layered(shape) || (shape.short_floats && shape.size > 2); }

/// The algorithms for large data take about `rounds` rounds, and many rounds need more data to repay them.
bool is_small(const Planner& p, std::size_t total, int rounds) {
  return total <= p.shape.small_count * std::max(1, rounds / 16);
}

/// The rounds of a ring or a direct exchange: one for each node if the schedule follows the nodes, else for each rank.
int linear_rounds(const Planner& p) { return is_layered(p.shape) ? p.shape.placement->nodes() : p.size; }

/// Reduces small data from `source` into every rank's `result`.
void small_reduce(Planner& p, Place source, Place result, std::size_t count) {
  if (is_layered(p.shape)) return nodes_small_reduce(p, source, result, count);
  doubling_reduce(p, source, result, count);
}

/// The same, for a rank that keeps only a part of the result, or none. Returns where in scratch the result is.
Place small_reduce_to_scratch(Planner& p, Place source, std::size_t count) {
  const Place result = scratch + 2 * count;  // Recursive doubling works in the room before it.
  p.need_scratch(3 * count);
  small_reduce(p, source, result, count);
  p.end_round();
  return result;
}

void all_gather_blocks(Planner& p, const Blocks& blocks) {
  const bool small = is_small(p, blocks.start(p.size), p.size);
  if (by_node(p.shape) && !small) return nodes_all_gather(p, blocks);
  p.copy(out + blocks.start(p.rank), in, blocks.count(p.rank));
  if (small) return bruck_all_gather(p, pieces_of(blocks, out), {.own_block = in});
  ring_gather(p, blocks, {.own_block = in});
}

/// No rank knows all the counts of a `_v` form. Receivers check them, so the others wait to hear that all was well.
void await_checks_of_counts(Planner& p) {
  p.end_round();
  bruck_barrier(p);
}

void plan_barrier(Planner& p) {
  if (by_node(p.shape)) return nodes_barrier(p);
  bruck_barrier(p);
}

void plan_broadcast(Planner& p) {
  const bool small = is_small(p, p.n, linear_rounds(p));
  if (by_node(p.shape) && small) return nodes_small_broadcast(p, p.n);
  if (by_node(p.shape)) return nodes_broadcast(p);
  if (small || p.size <= 2) return tree_broadcast(p, out, p.n);
  ring_broadcast(p);
}

void plan_all_reduce(Planner& p) {
  // Halving and doubling take few rounds on any number of ranks, so only 16-bit floats raise the limit.
  if (is_small(p, p.n, p.shape.short_floats ? linear_rounds(p) : 1)) return small_reduce(p, out, out, p.n);
  if (by_node(p.shape)) return nodes_all_reduce(p);
  if (p.size <= 3 || p.n / p.size > p.shape.small_count) return ring_all_reduce(p);
  const Blocks blocks(p.n, p.size);
  bruck_reduce_scatter(p, pieces_of(blocks, out));
  bruck_all_gather(p, pieces_of(blocks, out));
}

void plan_reduce(Planner& p) {
  const bool small = is_small(p, p.n, linear_rounds(p));
  if (!by_node(p.shape) && (small || p.size <= 3)) return tree_reduce(p);
  if (!by_node(p.shape)) return direct_reduce(p);
  if (!small) return nodes_reduce(p);
  if (p.rank == p.root) return small_reduce(p, out, out, p.n);
  small_reduce_to_scratch(p, out, p.n);
}

void plan_gather(Planner& p) {
  if (is_small(p, p.n * p.size, p.size)) return tree_gather(p);
  bruck_barrier(p);
  direct_gather(p, p.even_blocks());
}

void plan_scatter(Planner& p) {
  if (is_small(p, p.n * p.size, p.size)) return tree_scatter(p);
  bruck_barrier(p);
  direct_scatter(p, p.even_blocks());
}

void plan_all_gather(Planner& p) { all_gather_blocks(p, p.even_blocks()); }

void plan_reduce_scatter(Planner& p) {
  if (is_small(p, p.n * p.size, linear_rounds(p)) && (by_node(p.shape) || p.size > 3)) {
    const Place result = small_reduce_to_scratch(p, in, p.n * p.size);
    return p.copy(out, result + p.rank * p.n, p.n);
  }
  if (by_node(p.shape)) return nodes_reduce_scatter(p);
  direct_reduce_scatter(p, pieces_of(p.even_blocks(), in), out);
}

void plan_all_to_all(Planner& p) {
  if (is_small(p, p.n * p.size, p.size) && p.size > 3) return bruck_all_to_all(p);
  direct_all_to_all(p, p.even_blocks(), p.even_blocks());
}

void plan_gather_v(Planner& p) {
  direct_gather(p, p.counted_blocks(p.shape.out_counts));
  await_checks_of_counts(p);
}

void plan_scatter_v(Planner& p) {
  direct_scatter(p, p.counted_blocks(p.shape.in_counts));
  await_checks_of_counts(p);
}

/// Every rank has all the counts, and the signature covers them, so no barrier follows.
void plan_all_gather_v(Planner& p) { all_gather_blocks(p, p.counted_blocks(p.shape.out_counts)); }

void plan_all_to_all_v(Planner& p) {
  direct_all_to_all(p, p.counted_blocks(p.shape.in_counts), p.counted_blocks(p.shape.out_counts));
  await_checks_of_counts(p);
}

void plan_prefix(Planner& p, bool exclusive) {
  if (is_small(p, p.n, p.size)) return scan_by_doubling(p, exclusive);
  scan_along_chain(p, exclusive);
}

void plan_scan(Planner& p) { plan_prefix(p, false); }

void plan_exclusive_scan(Planner& p) { plan_prefix(p, true); }

/// The ranks gather their colors and keys.
void plan_split(Planner& p) { plan_all_gather(p); }

void plan_collective(Planner& p) {
#define TOWLINE_PLAN(name, ...) \
  if (p.shape.kind == Kind::name) return plan_##name(p);
  TOWLINE_COLLECTIVES(TOWLINE_PLAN)
#undef TOWLINE_PLAN
  assertion_failed("a collective", __FILE_NAME__, __LINE__);
}

/// For steps that are in the order of their rounds.
void mark_forwarded(std::span<Step> steps) {
  const auto end_of_round = [&](auto first) {
    return std::find_if(first, steps.end(), [&](const Step& step) { return step.round != first->round; });
  };
  for (auto round = steps.begin(); round != steps.end();) {
    const auto next_round = end_of_round(round);
    const std::span<const Step> next_steps(next_round, end_of_round(next_round));
    for (; round != next_round; ++round) {
      const auto sends_it = [&](const Step& next) {
        return next.action == Step::Action::send && next.from == round->to && next.count == round->count;
      };
      const bool comes_in = round->action == Step::Action::receive || round->action == Step::Action::reduce;
      const bool wide = round->shares.wide_second || round->shares.wide_result;
      round->forwarded = comes_in && !wide && std::ranges::any_of(next_steps, sends_it);
    }
  }
}

}  // namespace
}  // namespace schedules

Schedule plan(const Shape& shape, std::pmr::memory_resource* memory) {
  using namespace schedules;
  Draft draft{{std::pmr::vector<Step>(memory)}};
  draft.steps.reserve(4);
  Shape placed = shape;
  std::optional<Placement> one_node;  // To the schedules of nodes.cpp, a channel that is not layered is one node.
  if (by_node(shape) && !is_layered(shape)) placed.placement = &one_node.emplace(std::vector<int>(shape.size));
  Planner planner{.shape = placed, .schedule = draft};
  plan_collective(planner);

  if (!std::ranges::is_sorted(draft.steps, {}, &Step::round)) std::ranges::stable_sort(draft.steps, {}, &Step::round);
  if (shape.out_of_place) take_out_of_place(draft, shape.count, shape.rank);
  mark_forwarded(draft.steps);
  return draft;
}

}  // namespace towline
