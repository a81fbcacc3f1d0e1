// Prefix reductions. An exclusive one first hands each rank's data to the next, and is then the inclusive one of the
// ranks from 1 on. A rank's position is counted among the ranks that take part in that.
//
// A rank passes on a prefix of short floats as `float`, and keeps it rounded. A step has one result, so a rank that
// needs both gets its peer's message twice.

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

/// The first step of an exclusive scan. Returns where this rank's term then is.
static Place shift_up(Planner& p, Place data, Place spare, std::size_t count) {
  const bool is_last = p.rank + 1 == p.size;
  const Place term = is_last ? data : spare;
  if (!is_last) p.send(p.rank + 1, data, count);
  if (p.rank > 0) p.receive(p.rank - 1, term, count);
  p.end_round();
  if (p.rank == 0) p.fill(data, count);
  if (p.rank == 1 && !is_last) p.copy(data, term, count);
  return term;
}

/// Before the round of distance d, a rank has combined the d terms up to its own.
void scan_by_doubling(Planner& p, bool exclusive) {
  const int position = exclusive ? p.rank - 1 : p.rank;
  const int later_ranks = p.size - 1 - p.rank;
  const auto partial = [&](int copy) { return (p.widens() ? wide : scratch) + copy * p.n; };
  p.need_scratch(3 * p.n);
  Place current = out;
  if (exclusive) {
    current = shift_up(p, out, scratch + 2 * p.n, p.n);
  } else if (position == 1 && later_ranks > 0) {
    // Its first round both sends its data and writes its result.
    current = scratch + 2 * p.n;
    p.copy(current, out, p.n);
    p.end_round();
  }

  for (int d = 1, copy = 0; d < p.size; d *= 2, copy = 1 - copy) {
    const auto needs_both = [&](int at, int ranks_after) { return p.widens() && at < 2 * d && ranks_after >= 2 * d; };
    const bool sends = position >= 0 && later_ranks >= d;
    p.send(p.rank + d, sends ? current : out, sends ? p.n : 0);
    if (sends && needs_both(position + d, later_ranks - d)) p.send(p.rank + d, current, p.n);

    if (position < d) {
      p.receive(p.rank - d, out, 0);
    } else {
      const int theirs = std::min(d, position - d + 1);
      const bool both = needs_both(position, later_ranks);
      const Place next = position < 2 * d && !both ? out : partial(copy);
      p.reduce(p.rank - d, next, current, p.n, d, theirs);
      if (both) p.reduce(p.rank - d, out, current, p.n, d, theirs);
      current = next;
    }
    p.end_round();
  }
}

/// Each rank adds its term to what comes from the rank before, and passes that on, a slice at a time.
void scan_along_chain(Planner& p, bool exclusive) {
  const int position = exclusive ? p.rank - 1 : p.rank;
  const int later_ranks = p.size - 1 - p.rank;
  // The chain is idle while its first slice travels, so a long one wants many slices.
  const std::size_t slices = std::max(2 * (p.size - 2), 1);
  const std::size_t even_width = std::max((p.n + slices - 1) / slices, p.shape.small_count);
  const std::size_t width = std::min(even_width, 4 * p.shape.chunk_count);
  bruck_barrier(p);

  for (std::size_t start = 0, copy = 0; start < p.n; start += width, copy = 1 - copy) {
    const std::size_t count = std::min(width, p.n - start);
    const Place data = out + start;
    if (exclusive && p.rank > 0 && later_ranks > 0) p.need_scratch(count);
    const Place term = exclusive ? shift_up(p, data, scratch, count) : data;
    if (position < 0) continue;

    Place prefix = data;
    if (position > 0 && later_ranks > 0 && p.widens()) {
      prefix = wide + copy * width;
      p.reduce(p.rank - 1, prefix, term, count, 1, position);
      p.end_round();
    }
    if (position > 0) p.reduce(p.rank - 1, data, term, count, 1, position);
    if (position > 0 || exclusive || start > 0) p.end_round();
    if (later_ranks > 0) p.send(p.rank + 1, prefix, count);
    if (later_ranks > 1 && p.widens()) p.send(p.rank + 1, prefix, count);
  }
}

}  // namespace towline::schedules
