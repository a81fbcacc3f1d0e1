#pragma once

#include <array>

#include "progress/transport/shm/segment.hpp"

namespace towline::shm {

/// Room for one chunk, in memory that its sender can write. Its tag names it on the whole node.
struct Slot {
  int tag = -1;
  std::span<std::byte> bytes{};
};

/// A piece of a collective's data, as it is during one round.
struct Piece {
  bool operator==(const Piece&) const = default;

  std::uint64_t request = 0;  ///< Its serial number, or 0 for no piece.
  std::uint32_t round = 0;
  const std::byte* start = nullptr;
  std::size_t bytes = 0;
};

/// Shares out the slots that this rank has. Of each kind, a peer gets a few of the common ones, or if the others have
/// taken them all, its small spare one. Peers are world ranks.
///
/// A cache line stays with the core that has read it last, so that core writes it at no cost, and any other must fetch
/// it first. So ranks trade the host's common slots: a sender that has a slot which it has just read fills that in
/// place of the one that the pull named, and keeps the named one in exchange. Each rank always has the same number,
/// in whichever segments they lie, and nobody ever waits for a trade.
///
/// A free slot may still have a copy of a piece that is about to be sent on. It is then traded as it is, so a sum goes
/// back in the slot that brought its operand.
class Slots {
 public:
  /// `size` is the number of world ranks.
  Slots(const Node& node, int size);

  /// Its place among the node's members, or -1.
  [[nodiscard]] int index_of(int peer) const { return indices_[peer]; }
  [[nodiscard]] bool shares_memory(int peer) const { return index_of(peer) >= 0 && member(peer).segment != nullptr; }
  /// Whether it is on this rank's node, and has no GPU. Unlike the above, all the ranks there see this alike.
  [[nodiscard]] bool is_cpu_neighbour(int peer) const { return index_of(peer) >= 0 && !member(peer).has_gpu; }

  // For a receiver.

  [[nodiscard]] bool has_slot_for(int peer, SlotKind kind) const;
  Slot take(int peer, SlotKind kind);
  /// The sender has filled another slot than the `named` one, and keeps that. Returns false if it cannot have.
  [[nodiscard]] bool note_trade(int named, int filled);
  /// The slot that has the chunk which was pulled into `named`. It stands for that one from now on.
  Slot landed(Slot named);
  /// `content` is what the slot has a copy of, if anything.
  void give_back(int peer, int tag, const Piece& content = {});
  /// The slot is not given out again, since a lost peer may yet wake and write it.
  void forfeit(int peer, int tag) { forfeited_.push_back({.peer = peer, .named = tag, .owned = tag}); }
  /// As `note_trade`, for a forfeit slot. The lost peer may have passed that on, so the filled one takes its place.
  [[nodiscard]] bool note_late_trade(int peer, int named, int filled);
  /// The peer's process is gone, and so writes to no slot. Its GPU may yet, so the GPUs' slots stay forfeit.
  void reclaim(int peer);

  // For a sender.

  /// The slot that the peer has pulled a chunk into, or nothing if this rank may write no such slot.
  [[nodiscard]] std::span<std::byte> slot_at(int peer, int tag) const;
  /// The same, if it is a slot for GPUs. A chunk that a GPU has put there is sent with no copy.
  [[nodiscard]] std::span<std::byte> gpu_slot_at(int peer, int tag) const;
  /// Where the piece is best sent from: a free slot that has a copy of it, or else its own place.
  [[nodiscard]] const std::byte* source_of(const Piece& piece) const;
  /// The slot to fill from `source`, for a pull into the `named` one. If it is another, this rank has traded it for
  /// that.
  Slot slot_to_fill(Slot named, const std::byte* source);

 private:
  struct FreeSlot {
    Slot slot;
    bool warm = false;  ///< This rank was the last to read it.
    Piece content{};
  };
  struct Forfeit {
    int peer = 0;
    int named = 0;
    int owned = 0;  ///< Another, if the peer has traded the named one.
    bool given_back = false;
    bool reclaimed = false;
  };
  /// The free common slots of one kind: the cold ones, and then the warm ones, the most recently read last.
  using Pool = std::vector<FreeSlot>;

  [[nodiscard]] const Layout& layout() const { return node_.layout; }
  [[nodiscard]] const Node::Member& member(int peer) const { return node_.members[index_of(peer)]; }
  /// On a node with no driver, all chunks use the host's pool.
  [[nodiscard]] std::size_t pool_of(SlotKind kind) const {
    return kind == SlotKind::gpu && layout().gpu_slot_bytes > 0;
  }

  // A tag is the index of the member in whose segment the slot lies, and its number there.
  static constexpr int number_bits = 16;
  static int tag_of(int home, int number) { return home << number_bits | number; }
  static int home_of(int tag) { return tag >> number_bits; }
  static int number_of(int tag) { return tag & ((1 << number_bits) - 1); }
  [[nodiscard]] Slot slot_of(int tag) const {
    return {tag, layout().slot(node_.members[home_of(tag)].segment, number_of(tag))};
  }
  [[nodiscard]] bool is_tradable(int tag) const;
  [[nodiscard]] bool is_possible_trade(int named, int filled) const;
  void free_reclaimed();

  const Node node_;
  std::vector<int> indices_;               ///< By world rank.
  std::vector<std::array<int, 2>> taken_;  ///< By member and pool.
  std::array<Pool, 2> pools_;
  std::vector<std::pair<int, int>> trades_;  ///< The named slot and the filled one, until `landed`.
  std::vector<Forfeit> forfeited_;
};

}  // namespace towline::shm
