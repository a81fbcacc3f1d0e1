// Schedules that follow the placement, so that each byte crosses a node's link as few times as it must. They work
// within the nodes, between them, and within them again. On each node the first ranks are carriers, as many as the
// smallest node has ranks, and each takes a share of the data to the carriers of its own number on the other nodes.

#include <array>

#include "progress/schedules/planner.hpp"

namespace towline::schedules {
namespace {

/// A part of the data, or of every rank's block of it.
struct Slice {
  std::size_t start;
  std::size_t count;
  std::size_t buffer;  ///< 0, 1 or 2: three slices can be under way, and each needs room of its own.
};
using Stage = std::function<void(Slice)>;

/// The two groups that a rank works in: its node, and the carriers of its number on all the nodes.
struct Layers {
  /// With a `root`, the groups are rooted there, or else at their first members.
  explicit Layers(const Planner& p, int root = -1)
      : placement(*p.shape.placement),
        node(placement.node_of[p.rank]),
        root_node(root < 0 ? 0 : placement.node_of[root]),
        carriers(placement.fewest),
        local(p.among(placement.on(node), placement.index_of(p.rank),
                      root >= 0 && node == root_node ? placement.index_of(root) : 0)),
        peers(carriers_numbered(own_carrier())),
        across(p.among(peers, node, root_node, placement.starts)) {}

  [[nodiscard]] std::pmr::vector<int> carriers_numbered(int number) const {
    std::pmr::vector<int> ranks(placement.nodes(), local.memory());
    for (int each = 0; each < placement.nodes(); ++each) ranks[each] = placement.on(each)[number];
    return ranks;
  }
  /// The carrier on this node that serves this rank.
  [[nodiscard]] int own_carrier() const { return local.rank % carriers; }
  [[nodiscard]] bool carries() const { return local.rank < carriers; }
  /// Whether this node's sum is a partial result in the wide type. One rank's data is not, nor is the only node's sum.
  [[nodiscard]] bool has_wide_sums() const { return local.widens() && local.size > 1 && across.size > 1; }

  /// Rounds up to whole cache lines, whatever the type.
  [[nodiscard]] std::size_t aligned(std::size_t count, std::size_t parts) const {
    const std::size_t unit = std::min<std::size_t>(64, local.shape.chunk_count);
    return (count + parts * unit - 1) / (parts * unit) * unit;
  }
  [[nodiscard]] Blocks cut(std::size_t count, int parts) const {
    return Blocks::of_width(count, aligned(count, parts));
  }
  /// A slice, cut into one share for each carrier.
  [[nodiscard]] Blocks shares(Slice slice) const { return cut(slice.count, carriers); }
  /// With many ranks a slice grows, so that its smallest pieces are still worth a message.
  [[nodiscard]] std::size_t slice_count(int pieces) const { return local.shape.chunk_count * std::max(4, pieces / 16); }
  [[nodiscard]] std::size_t slice_count() const { return slice_count(carriers * placement.nodes()); }

  /// Visits the ranks whose blocks a carrier of `on_node` looks after: itself, and some of those that are no carriers.
  void each_served(int on_node, int carrier, auto&& visit) const {
    const std::span<const int> ranks = placement.on(on_node);
    for (int index = carrier; carrier < carriers && index < std::ssize(ranks); index += carriers)
      visit(ranks[index], index);
  }

  /// Runs three stages on each slice, and on three slices at once. A stage's nth round meets its peers' nth.
  void pipeline(std::size_t count, std::size_t width, const std::array<Stage, 3>& stages) const {
    const std::size_t period = 2 * placement.ranks.size() + 64;  // More rounds than any stage has.
    std::size_t& round = local.schedule.round;
    std::size_t first = round;
    // The link idles during the first slice's first stage and the last one's last, so slices at both ends are short.
    const std::size_t shortest = count > 2 * width ? (width + 3) / 4 : width;
    for (Slice slice{}; slice.start < count;) {
      const std::size_t rest = count - slice.start;
      slice.count = std::min({width, rest, aligned(std::max(std::min(slice.start, rest / 2), shortest), 1)});
      for (std::size_t stage = 0; stage < stages.size(); ++stage) {
        round = first + stage * period;
        if (stage != 1 || carries()) stages.at(stage)(slice);
      }
      slice.start += slice.count;
      slice.buffer = (slice.buffer + 1) % 3;
      first += period;
    }
    round = first + 2 * period;
  }

  const Placement& placement;
  const int node;
  const int root_node;
  const int carriers;
  Planner local;
  std::pmr::vector<int> peers;
  Planner across;  ///< For a carrier.
};

/// It may leave anything in the other blocks of `data`. Unless `group` widens, `result` must be its own block there.
void reduce_own_block(Planner& group, const Blocks& blocks, Place data, Place result) {
  const Pieces pieces = pieces_of(blocks, data);
  if (!group.widens()) {
    bruck_reduce_scatter(group, pieces);
  } else if (group.size > 1) {
    direct_reduce_scatter(group, pieces, result);
  }
}

}  // namespace

/// Most schedules below end with it, since their data alone would not carry word from every rank to every rank.
void nodes_barrier(Planner& p) { nodes_small_broadcast(p, 0); }

/// One rank of each node crosses the links.
void nodes_small_broadcast(Planner& p, std::size_t count) {
  Layers layers(p, p.root);
  bruck_barrier(layers.local);
  p.end_round();
  if (layers.local.position == 0) {
    std::pmr::vector<int> leaders = layers.carriers_numbered(0);
    leaders[layers.root_node] = p.root;
    Planner across = p.among(leaders, layers.node, layers.root_node);
    tree_broadcast(across, out, count);
  }
  tree_broadcast(layers.local, out, count);
}

void nodes_small_reduce(Planner& p, Place source, Place result, std::size_t count) {
  Layers layers(p);
  const Place node_sum = layers.has_wide_sums() ? wide + 2 * count : result;
  doubling_reduce(layers.local, source, node_sum, count);
  p.end_round();
  if (layers.local.rank == 0) doubling_reduce(layers.across, node_sum, result, count);
  p.end_round();
  tree_broadcast(layers.local, result, count);
}

void nodes_all_reduce(Planner& p) {
  Layers layers(p);
  const std::size_t width = layers.slice_count();
  const std::size_t room = layers.aligned(std::min(width, p.n), layers.carriers);
  const auto share_of = [&](Slice slice) { return out + slice.start + layers.shares(slice).start(layers.local.rank); };
  const auto node_sums_of = [&](Slice slice) {
    return layers.has_wide_sums() ? wide + slice.buffer * room : share_of(slice);
  };
  const auto within = [&](Slice slice) {
    reduce_own_block(layers.local, layers.shares(slice), out + slice.start, node_sums_of(slice));
  };
  const auto between = [&](Slice slice) {
    const std::size_t share = layers.shares(slice).count(layers.local.rank);
    const Blocks blocks = layers.cut(share, layers.across.size);
    reduce_own_block(layers.across, blocks, node_sums_of(slice), share_of(slice) + blocks.start(layers.node));
    bruck_all_gather(layers.across, pieces_of(blocks, share_of(slice)));
  };
  const auto spread = [&](Slice slice) {
    bruck_all_gather(layers.local, pieces_of(layers.shares(slice), out + slice.start));
  };
  layers.pipeline(p.n, width, {within, between, spread});
}

/// Each of the other nodes gets a part from the root's, and they exchange those.
void nodes_broadcast(Planner& p) {
  Layers layers(p, p.root);
  Planner& local = layers.local;
  Planner& across = layers.across;
  const bool at_root = layers.node == layers.root_node;
  const auto deal = [&](Planner& group, int peer, Place part, std::size_t count) {
    if (peer != group.root) group.move(group.root, part, peer, part, count);
    group.end_round();
  };
  const auto to_carriers = [&](Slice slice) {
    const Blocks shares = layers.shares(slice);
    for (int carrier = 0; at_root && carrier < layers.carriers; ++carrier)
      deal(local, carrier, out + slice.start + shares.start(carrier), shares.count(carrier));
  };
  std::pmr::vector<int> others = layers.peers;
  std::rotate(others.begin(), others.begin() + layers.root_node, others.end());
  const auto between = [&](Slice slice) {
    const Blocks shares = layers.shares(slice);
    const Place own = out + slice.start + shares.start(local.rank);
    const Blocks parts = layers.cut(shares.count(local.rank), across.size - 1);
    for (int i = 0; i + 1 < across.size; ++i)
      deal(across, across.wrap(across.root + 1 + i), own + parts.start(i), parts.count(i));
    if (at_root) return;
    Planner rest = p.among(std::span(others).subspan(1), across.position - 1);
    bruck_all_gather(rest, pieces_of(parts, own));
  };
  const auto spread = [&](Slice slice) {
    bruck_all_gather(local, pieces_of(layers.shares(slice), out + slice.start),
                     {.complete_rank = at_root ? local.root : -1});
  };
  layers.pipeline(p.n, layers.slice_count(), {to_carriers, between, spread});
  nodes_barrier(p);
}

/// Only the root's data may change, so the sums are made in scratch.
void nodes_reduce(Planner& p) {
  Layers layers(p);
  const std::size_t width = layers.slice_count();
  const std::size_t room = layers.aligned(std::min(width, p.n), layers.carriers);
  if (layers.carries()) p.need_scratch(3 * room);
  const Place node_sums = layers.has_wide_sums() ? wide : scratch;
  const auto within = [&](Slice slice) {
    direct_reduce_scatter(layers.local, pieces_of(layers.shares(slice), out + slice.start),
                          node_sums + slice.buffer * room);
  };
  const auto between = [&](Slice slice) {
    const std::size_t share = layers.shares(slice).count(layers.local.rank);
    const Blocks blocks = layers.cut(share, layers.across.size);
    reduce_own_block(layers.across, blocks, node_sums + slice.buffer * room,
                     scratch + slice.buffer * room + blocks.start(layers.node));
  };
  const auto to_root = [&](Slice slice) {
    const Blocks shares = layers.shares(slice);
    for (int node = 0; node < layers.across.size; ++node) {
      for (int carrier = 0; carrier < layers.carriers; ++carrier) {
        const Blocks blocks = layers.cut(shares.count(carrier), layers.across.size);
        const Place from = scratch + slice.buffer * room + blocks.start(node);
        const Place to = out + slice.start + shares.start(carrier) + blocks.start(node);
        if (blocks.count(node) > 0) p.move(layers.placement.on(node)[carrier], from, p.root, to, blocks.count(node));
        p.pace(node * layers.carriers + carrier + 1);
      }
    }
  };
  layers.pipeline(p.n, width, {within, between, to_root});
  nodes_barrier(p);
}

void nodes_reduce_scatter(Planner& p) {
  Layers layers(p);
  Planner& local = layers.local;
  const int nodes = layers.across.size;
  const std::size_t width = std::min(layers.aligned(layers.slice_count(p.size), p.size), p.n);
  std::pmr::vector<std::size_t> served(nodes, p.memory());
  for (int node = 0; node < nodes; ++node) layers.each_served(node, local.rank, [&](int, int) { ++served[node]; });
  const Blocks ranks = p.counted_blocks(served);
  const std::size_t room = ranks.start(nodes) * width;
  p.need_scratch(3 * room);
  const auto offset_of = [&](Slice slice, int node) { return slice.buffer * room + ranks.start(node) * slice.count; };
  const Place node_sums = layers.has_wide_sums() ? wide : scratch;

  const auto within = [&](Slice slice) {
    const Pieces source = [&](int carrier, int /*length*/, const Visit& visit) {
      for (int node = 0; node < nodes; ++node)
        layers.each_served(node, carrier, [&](int rank, int) { visit(in + rank * p.n + slice.start, slice.count); });
    };
    direct_reduce_scatter(local, source, node_sums + offset_of(slice, 0));
  };
  const auto between = [&](Slice slice) {
    const Pieces source = [&](int node, int /*length*/, const Visit& visit) {
      visit(node_sums + offset_of(slice, node), served[node] * slice.count);
    };
    if (nodes > 1) direct_reduce_scatter(layers.across, source, scratch + offset_of(slice, layers.node));
  };
  const auto hand_out = [&](Slice slice) {
    layers.each_served(layers.node, layers.own_carrier(), [&](int /*rank*/, int index) {
      const Place from = scratch + offset_of(slice, layers.node) + index / layers.carriers * slice.count;
      local.move(layers.own_carrier(), from, index, out + slice.start, slice.count);
      p.end_round();
    });
  };
  layers.pipeline(p.n, width, {within, between, hand_out});
  nodes_barrier(p);
}

void nodes_all_gather(Planner& p, const Blocks& blocks) {
  Layers layers(p);
  Planner& local = layers.local;
  std::size_t longest = 0;
  for (int rank = 0; rank < p.size; ++rank) longest = std::max(longest, blocks.count(rank));
  const auto piece = [&](Slice slice, int rank, const Visit& visit) {
    if (slice.start < blocks.count(rank))
      visit(out + blocks.start(rank) + slice.start, std::min(slice.count, blocks.count(rank) - slice.start));
  };
  const auto served = [&](Slice slice, int node, int carrier, const Visit& visit) {
    layers.each_served(node, carrier, [&](int rank, int) { piece(slice, rank, visit); });
  };

  const auto to_carriers = [&](Slice slice) {
    layers.each_served(layers.node, layers.own_carrier(), [&](int rank, int index) {
      piece(slice, rank,
            [&](Place to, std::size_t count) { local.move(index, in + slice.start, layers.own_carrier(), to, count); });
      p.end_round();
    });
  };
  const auto between = [&](Slice slice) {
    bruck_all_gather(layers.across, [&](int first, int length, const Visit& visit) {
      for (int node = first; node < first + length; ++node) served(slice, node, local.rank, visit);
    });
  };
  const auto spread = [&](Slice slice) {
    bruck_all_gather(local, [&](int first, int length, const Visit& visit) {
      for (int carrier = first; carrier < first + length; ++carrier) {
        for (int node = 0; node < layers.across.size; ++node) served(slice, node, carrier, visit);
      }
    });
  };
  // As many slices as even blocks would have, so that one long block does not make the schedule long.
  const std::size_t slices = std::max<std::size_t>(blocks.start(p.size) / layers.slice_count(p.size), 1);
  layers.pipeline(longest, layers.aligned(longest, slices), {to_carriers, between, spread});
  nodes_barrier(p);
}

}  // namespace towline::schedules
