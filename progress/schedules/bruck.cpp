// Bruck's algorithms, for small and medium data: each round doubles the distance, on any number of ranks.

#include <bit>

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

/// Visits `length` blocks from `first` on, which may wrap round past the last one.
static void visit_blocks(const Planner& p, const Pieces& pieces, int first, int length, const Visit& visit) {
  const int before_end = std::min(length, p.size - p.wrap(first));
  pieces(p.wrap(first), before_end, visit);
  if (before_end < length) pieces(0, length - before_end, visit);
}

/// Also known as dissemination. It leaves its last round open, for other steps to join.
void bruck_barrier(Planner& p) {
  for (int d = 1; d < p.size; d *= 2) {
    if (d > 1) p.end_round();
    p.shift(d, out, 0, out, 0);
  }
}

/// In place: before the round of distance d, a rank has the d blocks from its own on.
void bruck_all_gather(Planner& p, const Pieces& pieces, const GatherStart& start) {
  for (int d = 1; d < p.size; d *= 2) {
    const int length = std::min(d, p.size - d);
    const auto send = [&](Place from, std::size_t count) {
      p.send(p.rank - d, d == 1 ? start.own_block.value_or(from) : from, count);
    };
    const auto receive = [&](Place to, std::size_t count) { p.receive(p.rank + d, to, count); };
    if (p.wrap(p.rank - d) != start.complete_rank) visit_blocks(p, pieces, p.rank, length, std::cref(send));
    if (p.rank != start.complete_rank) visit_blocks(p, pieces, p.rank + d, length, receive);
    p.end_round();
  }
}

/// The all-gather backwards, which is recursive halving for any number of ranks. It leaves partial results in the other
/// blocks. Those of one message stand for different numbers of ranks, so the shares tell only which step is the last.
void bruck_reduce_scatter(Planner& p, const Pieces& pieces) {
  for (int d = static_cast<int>(std::bit_floor(p.size - 1U)); d > 0; d /= 2) {
    const int length = std::min(d, p.size - d);
    const int theirs = d == 1 ? p.weight(0, p.size) : 0;
    visit_blocks(p, pieces, p.rank + d, length,
                 [&](Place from, std::size_t count) { p.send(p.rank + d, from, count); });
    visit_blocks(p, pieces, p.rank, length,
                 [&](Place here, std::size_t count) { p.reduce(p.rank - d, here, here, count, 0, theirs); });
    p.end_round();
  }
}

/// Block i of scratch has i ranks to travel, and takes the hop of distance d if i has that bit.
void bruck_all_to_all(Planner& p) {
  const Place outgoing = scratch + p.size * p.n;
  const Place incoming = outgoing + p.size / 2 * p.n;
  p.need_scratch(2 * p.size * p.n);
  p.rotate_in();
  for (int d = 1; d < p.size; d *= 2) {
    const auto each_run = [&](auto&& step) {
      std::size_t packed = 0;
      for (int first = d; first < p.size; first += 2 * d) {
        const std::size_t count = std::min(d, p.size - first) * p.n;
        step(scratch + first * p.n, packed, count);
        packed += count;
      }
      p.end_round();
      return packed;
    };
    const std::size_t total = each_run([&](Place run, auto at, auto count) { p.copy(outgoing + at, run, count); });
    p.shift(d, outgoing, total, incoming, total);
    p.end_round();
    each_run([&](Place run, auto at, auto count) { p.copy(run, incoming + at, count); });
  }
  for (int i = 0; i < p.size; ++i) p.copy(out + p.wrap(p.rank - i) * p.n, scratch + i * p.n, p.n);
}

}  // namespace towline::schedules
