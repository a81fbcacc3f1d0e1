// Runs every rank's schedule against the others', with no MPI, and with no send that completes before its receive.

#include <algorithm>
#include <bit>
#include <bitset>
#include <numeric>
#include <set>
#include <stdexcept>
#include <vector>

#include "progress/base/hash.hpp"
#include "progress/schedules/schedule.hpp"
#include "support/catch.hpp"

using namespace towline;

namespace {

using Action = Step::Action;

/// An element that remembers where it came from, and how many inputs were added into it.
struct Symbol {
  std::uint32_t sum = 0;
  int inputs = 0;
  bool operator==(const Symbol& other) const { return sum == other.sum && inputs == other.inputs; }
};

constexpr Symbol identity{.sum = 1};

Symbol symbol(int rank, std::size_t index) { return {static_cast<std::uint32_t>(mix(rank, index)), 1}; }

void insist(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

struct Case {
  Kind kind;
  int size;
  int root;
  std::size_t count;
  bool small;
  bool in_place = false;
  std::size_t cached_count = 0;
  const Placement* placement = nullptr;
  bool short_floats = false;
  std::size_t small_count = 0;  ///< Unless it is `small`.
  bool out_of_place = false;

  [[nodiscard]] bool one_buffer() const { return row_of(kind).in == Layout::none; }
  [[nodiscard]] bool gathers() const { return row_of(kind).in == Layout::whole; }
  [[nodiscard]] bool scatters() const { return !one_buffer() && row_of(kind).out == Layout::whole; }
  /// The elements that go from one rank's `in` to another's `out`.
  [[nodiscard]] std::size_t block(int from, int to) const {
    if (one_buffer()) return 0;
    if (has_root(kind) && (gathers() ? to : from) != root) return 0;
    return has_counts(kind) ? mix(scatters() ? 0 : from, gathers() ? 0 : to) % (count + 1) : count;
  }
};

class Player {
 public:
  Player(const Case& c, int rank) : case_(c), rank_(rank), in_counts_(c.size), out_counts_(c.size) {
    for (int peer = 0; peer < c.size; ++peer) {
      in_counts_[peer] = c.block(rank, peer);
      out_counts_[peer] = c.block(peer, rank);
    }
    // Ranks may mix the forms.
    const bool out_of_place = c.out_of_place && (has_root(c.kind) ? rank == c.root : rank % 3 != 2);
    const std::size_t in = out_of_place ? c.count : (c.gathers() ? in_counts_[c.root] : in_start(c.size));
    const std::size_t out = c.one_buffer() ? c.count : (c.scatters() ? out_counts_[c.root] : out_start(c.size));
    const std::size_t count = has_counts(c.kind) ? (c.gathers() ? in : out) : c.count;
    schedule = plan({c.kind, rank, c.size, c.root, count, in_counts_, out_counts_, c.small ? 1U << 30 : c.small_count,
                     2, c.cached_count, c.placement, c.short_floats && reduces(c.kind), out_of_place});

    areas_ = {{{0, in},
               {in, out},
               {in + out, schedule.scratch_count},
               {in + out + schedule.scratch_count, schedule.wide_count}}};
    if (c.in_place && c.gathers() && out > 0) areas_[0].first = in + out_start(rank);
    if (c.in_place && c.scatters() && in > 0) areas_[1].first = in_start(rank);
    memory_.resize(in + out + schedule.scratch_count + schedule.wide_count);
    const Area source = c.one_buffer() && !out_of_place ? Area::out : Area::in;
    for (std::size_t i = 0; i < (c.one_buffer() ? out : in); ++i) at({source, i}, 1)[0] = symbol(rank, i);
    heard[rank] = true;
  }

  [[nodiscard]] std::size_t in_start(int peer) const {
    return std::accumulate(in_counts_.begin(), in_counts_.begin() + peer, 0UL);
  }
  [[nodiscard]] std::size_t out_start(int peer) const {
    return std::accumulate(out_counts_.begin(), out_counts_.begin() + peer, 0UL);
  }

  std::span<Symbol> at(Place place, std::size_t count) {
    if (count == 0) return {};
    const auto [start, length] = areas_.at(static_cast<std::size_t>(place.area));
    insist(place.offset + count <= length, "a step runs outside its area");
    return std::span(memory_).subspan(start + place.offset, count);
  }

  /// Does the copies of the next round, and leaves its messages in `open`. Returns false at the end.
  bool start_round() {
    if (next_ == schedule.steps.size()) return false;
    ++rounds;
    heard_at_start = heard;
    std::vector<std::tuple<const Symbol*, const Symbol*, bool>> uses;
    do {
      const Step& step = schedule.steps.at(next_++);
      const auto from = at(step.from, step.action == Action::receive ? 0 : step.count);
      const auto to = at(step.to, step.action == Action::send ? 0 : step.count);
      if (!step.is_local()) open.push_back(&step);
      if (step.action == Action::send) sent += step.count;
      if (step.action == Action::copy && from.data() == to.data()) continue;
      if (!from.empty() && from.data() != to.data()) uses.emplace_back(from.data(), from.data() + from.size(), false);
      if (!to.empty()) uses.emplace_back(to.data(), to.data() + to.size(), true);
      insist(to.empty() || step.to.area != Area::in, "a step writes to the input");
      if (step.action == Action::fill) std::ranges::fill(to, identity);
      if (step.action != Action::copy) continue;
      insist(step.from.area != Area::wide && step.to.area != Area::wide, "a copy cannot be wide");
      std::ranges::copy(from, to.begin());
    } while (next_ < schedule.steps.size() && schedule.steps[next_].round == schedule.steps[next_ - 1].round);

    std::set<int> peers;
    for (const Step* step : open) peers.insert(step->peer);
    insist(peers.size() <= 18, "too many peers at once");

    std::ranges::sort(uses);
    const Symbol* used_until = memory_.data();
    const Symbol* written_until = memory_.data();
    for (const auto& [start, end, writes] : uses) {
      insist(start >= (writes ? used_until : written_until), "two steps of a round conflict");
      used_until = std::max(used_until, end);
      if (writes) written_until = end;
    }
    return true;
  }

  void take(const Step& step, std::span<const Symbol> message) {
    insist(message.size() == step.count, "a send and its receive differ in size");
    const auto to = at(step.to, step.count);
    if (step.action == Action::receive) {
      const bool wide = step.to.area == Area::wide;
      insist(step.shares.wide_second == wide && step.shares.wide_result == wide, "a message lands in another width");
      std::ranges::copy(message, to.begin());
      return;
    }
    const auto operand = at(step.from, step.count);
    for (std::size_t i = 0; i < step.count; ++i) {
      const Shares& shares = step.shares;
      const int inputs = operand[i].inputs + message[i].inputs;
      insist(scans(case_.kind) || (inputs == case_.size) == (shares.first + shares.second == shares.total),
             "avg would divide at the wrong step");
      if (case_.short_floats) {
        insist(operand[i].inputs == shares.first && message[i].inputs == shares.second, "wrong shares for avg");
        const bool is_result = scans(case_.kind) ? step.to.area == Area::out : inputs == case_.size;
        insist(shares.wide_first == (shares.first > 1) && shares.wide_result != is_result,
               "a partial result is narrowed, or the whole is not");
      }
      to[i] = {operand[i].sum + message[i].sum, inputs};
    }
  }

  /// `offsets` has where this rank's block starts in each rank's input.
  void check_result(const std::vector<Symbol>& total, const std::vector<std::size_t>& offsets) {
    const Case& c = case_;
    const auto out = at({}, areas_[1].second);
    if (scans(c.kind)) return check_prefix(out, c.kind == Kind::scan ? rank_ + 1 : rank_);
    if (c.one_buffer() || c.kind == Kind::reduce_scatter) {
      const bool reduced = reduces(c.kind) && (c.kind != Kind::reduce || rank_ == c.root);
      for (std::size_t i = 0; i < out.size(); ++i) {
        const Symbol plain = symbol(c.kind == Kind::broadcast ? c.root : rank_, i);
        insist(out[i] == (reduced ? total[offsets[0] + i] : plain), "a wrong result");
      }
      return;
    }
    std::size_t next = 0;
    for (int from = 0; from < c.size; ++from) {
      for (std::size_t i = 0; i < out_counts_[from]; ++i) {
        insist(out[next++] == symbol(from, c.gathers() ? i : offsets[from] + i), "a wrong result");
      }
    }
  }

  static void check_prefix(std::span<const Symbol> out, int ranks) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      Symbol prefix{.inputs = ranks};
      for (int rank = 0; rank < ranks; ++rank) prefix.sum += symbol(rank, i).sum;
      insist(out[i] == (ranks == 0 ? identity : prefix), "a wrong prefix");
    }
  }

  Schedule schedule;
  std::vector<const Step*> open;
  std::bitset<1024> heard;
  std::bitset<1024> heard_at_start;
  std::size_t rounds = 0;
  std::size_t sent = 0;

 private:
  const Case& case_;
  int rank_;
  std::vector<std::size_t> in_counts_;
  std::vector<std::size_t> out_counts_;
  std::array<std::pair<std::size_t, std::size_t>, 4> areas_;  ///< Start and length in `memory_`.
  std::vector<Symbol> memory_;
  std::size_t next_ = 0;
};

/// Delivers those of a rank's sends whose receives are open.
bool deliver_sends(std::vector<Player>& players, int rank) {
  Player& sender = players[rank];
  return std::erase_if(sender.open, [&](const Step* send) {
           if (send->action != Action::send) return false;
           insist(send->peer != rank, "a rank sends to itself");
           Player& receiver = players.at(send->peer);
           const auto match = std::ranges::find_if(
               receiver.open, [&](auto* s) { return s->peer == rank && s->action != Action::send; });
           if (match == receiver.open.end()) return false;
           insist((send->from.area == Area::wide) == (*match)->shares.wide_second,
                  "a message is taken for another width");
           receiver.take(**match, sender.at(send->from, send->count));
           receiver.heard |= sender.heard_at_start;
           receiver.open.erase(match);
           return true;
         }) > 0;
}

void play(const Case& c) {
  std::vector<Player> players;
  players.reserve(c.size);
  for (int rank = 0; rank < c.size; ++rank) players.emplace_back(c, rank);
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < c.size; ++rank) {
      while (players[rank].open.empty() && players[rank].start_round()) moved = true;
      moved |= deliver_sends(players, rank);
    }
  }

  std::vector<Symbol> total(reduces(c.kind) ? c.count * (c.kind == Kind::reduce_scatter ? c.size : 1) : 0);
  for (std::size_t i = 0; i < total.size(); ++i) {
    for (int rank = 0; rank < c.size; ++rank) total[i] = {total[i].sum + symbol(rank, i).sum, c.size};
  }
  std::vector<std::size_t> offsets(c.size);
  for (int rank = 0; rank < c.size; ++rank) {
    Player& player = players[rank];
    insist(player.open.empty(), "deadlock");
    insist(static_cast<int>(player.heard.count()) == c.size, "a rank ends without word from all the others");
    player.check_result(total, offsets);
    for (int from = 0; from < c.size; ++from) offsets[from] += c.block(from, rank);

    if (c.placement != nullptr || c.short_floats) continue;
    const std::size_t size = c.size;
    if (c.small && (!has_counts(c.kind) || c.kind == Kind::all_gather_v))
      insist(std::cmp_less_equal(player.rounds, 3 * std::bit_width(size) + 3), "too many rounds for small data");
    // At best a rank sends its buffer once, or twice where it both spreads and collects. Uneven blocks add a little.
    const bool twice = c.kind == Kind::all_reduce || c.kind == Kind::broadcast || c.kind == Kind::exclusive_scan;
    const std::size_t best = c.one_buffer() ? (twice ? 2 : 1) * c.count + 2 * size : c.count * (size - 1);
    if (!c.small) insist(player.sent <= best, "too many elements sent for large data");
    if (!c.small && c.count > 0) insist(player.schedule.scratch_count <= 8, "scratch grows with the data");
  }
}

void play_every_kind(int size, int root, std::size_t count, bool small, const Placement* placement = nullptr,
                     bool short_floats = false) {
  for (const KindRow& row : kind_rows) {
    if (row.family != Family::collective) continue;
    Case c{row.kind, size, root, count, small, (size + count) % 2 == 1, 0, placement, short_floats};
    if (short_floats && !reduces(c.kind)) continue;
    if (!has_root(c.kind)) c.root = 0;
    if (c.one_buffer() && count > 1) c.count = count * size * 3 + 1;
    INFO(name_of(c.kind) << " on " << size << " ranks, root " << root << ", count " << c.count << ", small " << small);
    REQUIRE_NOTHROW(play(c));
    c.out_of_place = c.kind == Kind::all_reduce || c.kind == Kind::reduce;
    if (c.out_of_place) REQUIRE_NOTHROW(play(c));
  }
}

/// Nodes of any sizes, with their ranks in any order.
Placement random_placement(int size, int nodes, std::uint64_t seed) {
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank)
    hosts[rank] = static_cast<int>(seed % 2 == 0 ? rank % nodes : mix(seed, rank) % nodes);
  return Placement(hosts);
}

/// The most elements that any node sends to the others.
std::size_t busiest_link(Kind kind, const Placement& placement, std::size_t count, bool short_floats) {
  const int size = static_cast<int>(placement.ranks.size());
  std::vector<std::size_t> sent(placement.nodes());
  for (int rank = 0; rank < size; ++rank) {
    const Schedule schedule =
        plan({kind, rank, size, 0, count, {}, {}, 100, 1 << 14, 0, &placement, short_floats && reduces(kind)});
    for (const Step& step : schedule.steps) {
      if (step.action != Action::send || placement.node_of[step.peer] == placement.node_of[rank]) continue;
      sent[placement.node_of[rank]] += step.count * (step.from.area == Area::wide ? 2 : 1);
    }
  }
  return std::ranges::max(sent);
}

}  // namespace

TEST_CASE("every schedule is right on any placement, and narrows no partial result") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const int size = 1 + static_cast<int>(mix(seed, 1) % (seed < 140 ? 12 : 40));
    const Placement placement = random_placement(size, 1 + static_cast<int>(mix(seed, 2) % 6), seed);
    INFO("seed " << seed);
    for (const bool short_floats : {false, true}) {
      for (const std::size_t count : {0, 1, 9})
        play_every_kind(size, static_cast<int>(seed % size), count, seed % 3 == 0, &placement, short_floats);
    }
    play_every_kind(size, size - 1, 5, seed % 2 == 0, nullptr, true);
  }
}

TEST_CASE("a medium all-reduce is right, in a logarithmic number of rounds") {
  for (int size = 4; size <= 33; ++size) {
    const Placement placement = random_placement(size, 1, 0);
    Case c{Kind::all_reduce, size, 0, static_cast<std::size_t>(3 * size + 1), false, false, 0, &placement, false, 4};
    REQUIRE_NOTHROW(play(c));
    CHECK(std::cmp_less(Player(c, 1).schedule.steps.back().round, 2 * std::bit_width(size - 1U)));
    c.out_of_place = true;
    REQUIRE_NOTHROW(play(c));
  }
}

TEST_CASE("a large all-reduce out of place copies nothing") {
  for (const int size : {2, 3, 8}) {
    const Schedule schedule = plan({.kind = Kind::all_reduce, .size = size, .count = 10'000, .out_of_place = true});
    CHECK(std::ranges::none_of(schedule.steps, &Step::is_local));
  }
}

TEST_CASE("no more crosses a link than must") {
  constexpr std::size_t block = 1 << 16;
  for (const auto& [size, nodes] : {std::pair{4, 2}, {8, 2}, {12, 3}, {20, 5}}) {
    const Placement placement = random_placement(size, nodes, 0);
    const std::size_t all = block * size;
    const std::size_t of_others = all / nodes * (nodes - 1);
    for (const bool short_floats : {false, true}) {
      INFO(size << " ranks on " << nodes << " nodes, short floats " << short_floats);
      const std::size_t partial_sums = short_floats ? 2 * of_others : of_others;
      CHECK(busiest_link(Kind::all_reduce, placement, all, short_floats) <= 1.01 * (partial_sums + of_others));
      CHECK(busiest_link(Kind::reduce_scatter, placement, block, short_floats) == partial_sums);
    }
    CHECK(busiest_link(Kind::all_gather, placement, block, false) == of_others);
    CHECK(busiest_link(Kind::broadcast, placement, all, false) == all);
  }
}

TEST_CASE("every schedule is right on 1 to 64 ranks") {
  for (int size = 1; size <= 64; ++size) {
    for (const bool small : {true, false}) {
      for (std::size_t count = 0; count <= (size <= 9 ? 4 : 2); ++count) {
        for (int root = 0; root < (size <= 9 ? size : 1); ++root) {
          play_every_kind(size, size <= 9 ? root : static_cast<int>(mix(size, count) % size), count, small);
        }
      }
    }
  }
}

TEST_CASE("an all-reduce within a node is right in slices, wherever they end") {
  for (int size = 1; size <= 7; ++size) {
    for (const std::size_t cached_count : {1, 64, 100}) {
      for (const int count : {1, 64 * size, 128 * size - 1, 128 * size + 1, 1999}) {
        INFO(size << " ranks, count " << count << ", slices of " << cached_count);
        REQUIRE_NOTHROW(play({Kind::all_reduce, size, 0, static_cast<std::size_t>(count), false, false, cached_count}));
      }
    }
  }
}

TEST_CASE("every schedule is right on hundreds of ranks") {
  play_every_kind(255, 77, 1, true);
  play_every_kind(129, 128, 2, false);
}

TEST_CASE("every schedule is right on up to 1024 ranks", "[.][large]") {
  for (const int size : {513, 1000, 1024}) {
    for (const bool small : {true, false}) {
      const Placement placement = random_placement(size, 128, size + (small ? 1 : 0));
      play_every_kind(size, size / 3, 1, small);
      play_every_kind(size, size / 3, 1, small, &placement);
      play_every_kind(size, size / 3, 1, small, &placement, true);
    }
  }
}
