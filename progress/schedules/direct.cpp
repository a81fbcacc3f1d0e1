// Each block goes straight to the rank that needs it.

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

void direct_gather(Planner& p, const Blocks& blocks) {
  if (p.rank != p.root) return p.send(p.root, in, p.n);
  p.each_peer([&](int peer) { p.receive(peer, out + blocks.start(peer), blocks.count(peer)); });
  p.copy(out + blocks.start(p.rank), in, p.n);
}

void direct_scatter(Planner& p, const Blocks& blocks) {
  if (p.rank != p.root) return p.receive(p.root, out, p.n);
  p.each_peer([&](int peer) { p.send(peer, in + blocks.start(peer), blocks.count(peer)); });
  p.copy(out, in + blocks.start(p.rank), p.n);
}

void direct_all_to_all(Planner& p, const Blocks& sent, const Blocks& received) {
  p.each_peer([&](int to) {
    const int distance = to - p.rank;
    const int from = p.wrap(p.rank - distance);
    p.shift(distance, in + sent.start(to), sent.count(to), out + received.start(from), received.count(from));
  });
  p.copy(out + received.start(p.rank), in + sent.start(p.rank), sent.count(p.rank));
}

/// Each rank collects its own block of `source` from all the others, one a round, into `result`. Short floats add up
/// in `result` if that is wide, or else in their own block if that is, or else at the start of the wide area.
void direct_reduce_scatter(Planner& p, const Pieces& source, Place result) {
  std::size_t done = 0;
  const auto partial_for = [&](Place own) {
    if (!p.widens() || result.area == Area::wide) return result + done;
    return own.area == Area::wide ? own : wide + done;
  };
  if (p.size == 1) {
    source(0, 1, [&](Place from, std::size_t count) {
      p.copy(result + done, from, count);
      done += count;
    });
  }
  for (int d = 1, mine = p.weight(p.rank); d < p.size; ++d) {
    const int theirs = p.weight(p.wrap(p.rank - d));
    done = 0;
    source(p.wrap(p.rank + d), 1, [&](Place from, std::size_t count) { p.send(p.rank + d, from, count); });
    source(p.rank, 1, [&](Place own, std::size_t count) {
      const Place partial = partial_for(own);
      p.reduce(p.rank - d, d + 1 == p.size ? result + done : partial, d == 1 ? own : partial, count, mine, theirs);
      done += count;
    });
    mine += theirs;
    p.end_round();
  }
}

/// A reduce-scatter and a gather. Only the root's data may change, so it goes a slice at a time through scratch.
void direct_reduce(Planner& p) {
  const std::size_t slice = 4 * p.shape.chunk_count * p.size;
  for (std::size_t start = 0; start < p.n; start += slice) {
    const Blocks blocks(std::min(slice, p.n - start), p.size);
    const Place data = out + start;
    if (p.rank == p.root) {
      direct_reduce_scatter(p, pieces_of(blocks, data), data + blocks.start(p.rank));
      p.each_peer([&](int peer) { p.receive(peer, data + blocks.start(peer), blocks.count(peer)); });
    } else {
      p.need_scratch(blocks.count(p.rank));
      direct_reduce_scatter(p, pieces_of(blocks, data), scratch);
      p.send(p.root, scratch, blocks.count(p.rank));
    }
    p.end_round();
  }
}

}  // namespace towline::schedules
