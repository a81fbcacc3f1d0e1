#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <vector>

#include "progress/base/time.hpp"
#include "progress/transport/transport.hpp"

namespace towline::simulation {

class World;

/// The connections of a joined world, and what the kernel tells their ends when a process ends or a link fails. It
/// follows the rules of `tcp::TcpTransport`.
class Connections {
 public:
  Connections(World& world, int size) : world_(world), ended_(size), drops_(size), sides_(size), peers_(size) {}

  void connect(int one, int other);
  [[nodiscard]] std::size_t count(int rank) const { return peers_[rank].size(); }
  /// The rank's process is gone. If it was `killed`, what it still had on its way may be lost.
  void note_end(int rank, bool killed);
  /// For this long, nothing passes between the hosts that `side_of_host` puts on different sides. Once in a run.
  void partition(const std::function<bool(int host)>& side_of_host, Time span);
  /// Resets one of the rank's connections to another host, if it has any.
  void cut_one(int rank);
  void expel(int from, int to);

  /// When what is sent now can leave.
  [[nodiscard]] Time passable_at(int from, int to) const;
  /// Whether what was sent arrives now.
  [[nodiscard]] bool delivers(int from, int to) const { return !drops_[from] && !is_broken(from, to); }

 private:
  [[nodiscard]] bool is_broken(int one, int other) const { return broken_.contains(std::minmax(one, other)); }
  [[nodiscard]] bool are_apart(int one, int other) const;
  /// Sees that `rank` hears of whatever is wrong with its connection to `peer`.
  void observe(int rank, int peer);
  void tell(int rank, int peer, Breakage breakage);

  World& world_;
  std::vector<bool> ended_;
  std::vector<bool> drops_;
  std::vector<bool> sides_;
  Time healed_at_{};
  std::vector<std::set<int>> peers_;
  std::set<std::pair<int, int>> broken_;
  std::set<std::pair<int, int>> watched_;  ///< The pairs whose `watch` connection is open, or has ended in order.
};

}  // namespace towline::simulation
