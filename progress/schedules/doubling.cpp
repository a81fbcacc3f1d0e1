// Recursive doubling: every rank ends with the whole result, after a logarithmic number of rounds.

#include <bit>

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

/// From `source` into `result` on every rank. Ranks beyond the largest power of two hand their
/// data to a partner and get the result from it. It alternates between two copies, since one is being sent.
/// Partial results of short floats are wide, on the wire too. They take the first `2 * count` elements of that area.
void doubling_reduce(Planner& p, Place source, Place result, std::size_t count) {
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(p.size)));
  const int extras = p.size - core;
  if (p.size == 1) return p.copy(result, source, source.area == result.area ? 0 : count);
  if (p.rank >= core) {
    p.send(p.rank - core, source, count);
    p.end_round();
    return p.receive(p.rank - core, result, count);
  }

  p.need_scratch((core > 2 && !p.widens() ? 2 : 1) * count);
  const auto partial = [&](int copy) { return (p.widens() ? wide : scratch) + copy * count; };
  Place current = source;
  if (p.rank < extras) {
    current = partial(0);
    p.reduce(p.rank + core, current, source, count, p.weight(p.rank), p.weight(p.rank + core));
  } else if (source.area != Area::wide) {
    current = scratch;
    p.copy(current, source, count);
  }
  const auto ranks_behind = [&](int rank, int d) {
    const int first = rank / d * d;
    return p.weight(first, d) + (first < extras ? p.weight(core + first, std::min(extras - first, d)) : 0);
  };
  for (int d = 1, copy = 1; d < core; d *= 2, copy = 1 - copy) {
    const int peer = p.rank ^ d;
    const Place next = 2 * d == core ? result : partial(copy);
    p.end_round();
    p.send(peer, current, count);
    p.reduce(peer, next, current, count, ranks_behind(p.rank, d), ranks_behind(peer, d));
    current = next;
  }
  p.end_round();
  if (p.rank < extras) p.send(p.rank + core, result, count);
}

}  // namespace towline::schedules
