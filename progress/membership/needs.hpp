#pragma once

#include <set>

#include "progress/transport/peers.hpp"

namespace towline {

/// The peers without whose word a part cannot give an operation up. The part simply waits for them: `Liveness` pings
/// whoever is needed, and declares a peer lost that stays silent.
class Needs {
 public:
  explicit Needs(Peers& peers) : peers_(peers) {}
  Needs(Needs&& other) noexcept : peers_(other.peers_), ranks_(std::exchange(other.ranks_, {})) {}
  ~Needs() { assign({}); }

  [[nodiscard]] const std::set<int>& ranks() const { return ranks_; }
  void add(int peer) {
    if (peer != peers_.rank && !peers_.is_gone(peer) && ranks_.insert(peer).second) ++peers_.needed[peer];
  }
  void remove(int peer) {
    if (ranks_.erase(peer) > 0 && !peers_.is_gone(peer) && --peers_.needed.at(peer) == 0) peers_.needed.erase(peer);
  }
  void assign(std::span<const int> ranks) {
    while (!ranks_.empty()) remove(*ranks_.begin());
    for (const int peer : ranks) add(peer);
  }

 private:
  Peers& peers_;
  std::set<int> ranks_;
};

}  // namespace towline
