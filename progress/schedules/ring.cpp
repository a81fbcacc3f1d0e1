// Rings, for large data: each rank sends about its buffer, to one neighbour.

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

/// Passes the blocks of `out` round the ring.
void ring_gather(Planner& p, const Blocks& blocks, const GatherStart& start) {
  for (int step = 0; step < p.size - 1; ++step) {
    const int sent = p.wrap(p.rank - step);
    const int received = p.wrap(sent - 1);
    const Place from = step == 0 && start.own_block ? *start.own_block : out + blocks.start(sent);
    p.shift(1, from, p.wrap(p.rank + 1) == start.complete_rank ? 0 : blocks.count(sent), out + blocks.start(received),
            p.rank == start.complete_rank ? 0 : blocks.count(received));
    p.end_round();
  }
}

/// A reduce-scatter and an all-gather. With a `cached_count` they go over a slice of every block at a time, the
/// all-gather one slice behind, so that what a rank passes on is still in its cache.
void ring_all_reduce(Planner& p) {
  const Blocks blocks(p.n, p.size);
  const std::size_t longest = blocks.count(0);
  const std::size_t most_cuts = std::max(4096 / p.size, 1);  // The limit bounds the schedule's memory.
  const std::size_t cuts =
      p.shape.cached_count > 0 ? std::clamp<std::size_t>(longest / p.shape.cached_count, 1, most_cuts) : 1;
  const std::size_t width = ((longest + cuts - 1) / cuts + 63) / 64 * 64;  // Whole cache lines, whatever the type.
  const std::size_t slices = (longest + width - 1) / width;
  const auto part = [&](int block, std::size_t slice) {
    const std::size_t start = std::min(slice * width, blocks.count(p.wrap(block)));
    return std::pair(out + blocks.start(p.wrap(block)) + start, std::min(width, blocks.count(p.wrap(block)) - start));
  };
  for (std::size_t slice = 0; slice <= slices; ++slice) {
    for (int step = 0; step < p.size - 1; ++step) {
      if (slice > 0) {
        const auto [from, sent] = part(p.rank + 1 - step, slice - 1);
        const auto [to, received] = part(p.rank - step, slice - 1);
        p.shift(1, from, sent, to, received);
      }
      if (slice < slices) {
        const auto [from, sent] = part(p.rank - step, slice);
        const auto [here, received] = part(p.rank - step - 1, slice);
        p.send(p.rank + 1, from, sent);
        p.reduce(p.rank - 1, here, here, received, 1, step + 1);
      }
      p.end_round();
    }
  }
}

void ring_broadcast(Planner& p) {
  const Blocks blocks(p.n, p.size);
  if (p.rank == p.root) p.each_peer([&](int peer) { p.send(peer, out + blocks.start(peer), blocks.count(peer)); });
  if (p.rank != p.root) p.receive(p.root, out + blocks.start(p.rank), blocks.count(p.rank));
  p.end_round();
  ring_gather(p, blocks, {.complete_rank = p.root});
}

}  // namespace towline::schedules
