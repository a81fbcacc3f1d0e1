#include "connections.hpp"

#include "world.hpp"

namespace towline::simulation {

void Connections::connect(int one, int other) {
  if (!world_.joined || one == other || !peers_[one].insert(other).second) return;
  if (!are_apart(one, other) && !ended_[other]) watched_.insert(std::minmax(one, other));
  observe(one, other);
  if (!are_apart(one, other) && peers_[other].insert(one).second) observe(other, one);
}

void Connections::note_end(int rank, bool killed) {
  if (!world_.joined || ended_[rank]) return;
  ended_[rank] = true;
  drops_[rank] = killed && world_.random.percent(50);
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (peers_[peer].contains(rank)) observe(peer, rank);
  }
}

void Connections::partition(const std::function<bool(int)>& side_of_host, Time span) {
  healed_at_ = world_.now + span;
  for (std::size_t rank = 0; rank < sides_.size(); ++rank) sides_[rank] = side_of_host(world_.hosts[rank]);
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    for (const int peer : peers_[rank]) {
      if (are_apart(rank, peer)) observe(rank, peer);
    }
  }
}

void Connections::cut_one(int rank) {
  if (peers_[rank].empty()) return;
  const int peer = *std::next(peers_[rank].begin(), world_.random.below(peers_[rank].size()));
  if (world_.hosts[rank] == world_.hosts[peer] || are_apart(rank, peer) || ended_[rank] || ended_[peer]) return;
  broken_.insert(std::minmax(rank, peer));
  tell(rank, peer, Breakage::cut);
  tell(peer, rank, Breakage::cut);
}

void Connections::expel(int from, int to) {
  watched_.erase(std::minmax(from, to));
  if (!world_.joined || are_apart(from, to)) return;
  world_.after(world_.random.delay(world_.latency), [=, this] { world_.nodes[to].hear_expulsion(from); });
}

Time Connections::passable_at(int from, int to) const { return are_apart(from, to) ? healed_at_ : world_.now; }

bool Connections::are_apart(int one, int other) const {
  return world_.now < healed_at_ && sides_[one] != sides_[other];
}

void Connections::observe(int rank, int peer) {
  if (!are_apart(rank, peer)) {
    const bool proved = (watched_.contains(std::minmax(rank, peer)) && !is_broken(rank, peer)) ||
                        world_.hosts[rank] == world_.hosts[peer];
    if (ended_[peer]) tell(rank, peer, proved ? Breakage::died : Breakage::ended);
    return;
  }
  const Time patience = saturating_add(world_.lost_after, world_.random.delay(std::chrono::seconds(1)));
  world_.after(std::min(patience, healed_at_ - world_.now), [=, this] {
    if (are_apart(rank, peer)) {
      broken_.insert(std::minmax(rank, peer));
      world_.nodes[rank].hear_breakage(peer, Breakage::unreachable);
    } else if (is_broken(rank, peer) && !ended_[peer]) {
      world_.nodes[rank].hear_expulsion(peer);  // Its probe finds a peer that has given it up.
    } else {
      connect(peer, rank);
      observe(rank, peer);
    }
  });
}

/// It comes behind the packets that arrive.
void Connections::tell(int rank, int peer, Breakage breakage) {
  const bool waits = breakage != Breakage::cut && delivers(peer, rank);
  const Time last_packet = waits ? world_.nodes[peer].last_delivery(rank) : Time{};
  world_.after(std::max(last_packet - world_.now, Time{}) + world_.random.delay(4 * world_.latency),
               [=, this] { world_.nodes[rank].hear_breakage(peer, breakage); });
}

}  // namespace towline::simulation
