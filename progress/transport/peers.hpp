#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "progress/base/context.hpp"

namespace towline {

/// What this rank knows of a peer's life.
enum class Presence : std::uint8_t {
  stranger,  ///< Neither would tell the other that it leaves.
  present,
  flushed,  ///< It stays, and knows that this rank has left.
  left,
  parted,  ///< One of the two has left a joined world for good, and the other has let it go. Nothing more is sent.
  lost,    ///< Nothing more is read from it or sent to it. Only `Liveness` says so.
};

/// How a rank leaves its runtime.
enum class Exit : std::uint8_t { orderly, unwinding };

/// What this rank has heard from each world rank, itself included.
struct Peers {
  explicit Peers(const Context& context)
      : rank(context.rank), last_heard(context.size), presence(context.size), balance(context.size) {
    for (int peer = 0; peer < context.size; ++peer) {
      if (peer == context.rank || !context.tree.is_large(context.size)) meet(peer);
    }
  }

  /// Returns whether the peer was a stranger.
  bool meet(int peer) {
    if (presence[peer] != Presence::stranger) return false;
    presence[peer] = Presence::present;
    met.push_back(peer);
    all_came = false;
    return true;
  }

  [[nodiscard]] bool has_left(int peer) const { return presence[peer] == Presence::left || has_parted(peer); }
  [[nodiscard]] bool has_parted(int peer) const { return presence[peer] == Presence::parted; }
  [[nodiscard]] bool is_lost(int peer) const { return presence[peer] == Presence::lost; }
  /// Whether it will answer no more.
  [[nodiscard]] bool is_gone(int peer) const { return presence[peer] >= Presence::parted; }
  [[nodiscard]] bool heard_since(int peer, Time moment) const { return last_heard[peer] > moment; }

  const int rank;  ///< This one's.
  std::vector<Time> last_heard;
  std::vector<Presence> presence;
  std::vector<int> met;             ///< All but the strangers, oldest first.
  std::map<int, std::string> lost;  ///< Each with the sentence that says why.
  std::set<int> dead;               ///< Those of the lost whose processes are known to have ended.
  std::set<int> unwinding;          ///< Those that have left because of an exception. This rank may be among them.
  std::vector<int> parted;          ///< Oldest first.
  std::map<int, int> needed;        ///< The live peers that are in some `Needs`, each with how many.
  /// Why this rank is the lost one, if it is. To it all the others then are.
  std::optional<std::string> own_loss;
  std::vector<std::uint64_t> balance;  ///< The envelopes sent to each less those heard from it, modulo 2^64.
  Time left_at{};
  bool leaving = false;    ///< This rank is, ahead of what it has heard from itself.
  bool departing = false;  ///< It has said its last words to a joined world.
  bool all_came = false;   ///< This rank has left, and has from all it has met every message whose send can succeed.
};

}  // namespace towline
