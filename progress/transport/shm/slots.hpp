#pragma once

#include <array>

#include "progress/base/assert.hpp"
#include "progress/transport/shm/segment.hpp"

namespace towline::shm {

/// Room for one chunk, in memory that its sender can write. The chunk is received there, on the slot's tag.
struct Slot {
  int tag = -1;
  std::span<std::byte> bytes{};
};

/// Shares out the slots of this rank's segment. Of each kind, a peer gets a few of the common ones, or if the others
/// have taken them all, its small spare one. Peers are world ranks.
class Slots {
 public:
  /// `size` is the number of world ranks.
  Slots(const Node& node, int size) : node_(node), indices_(size, -1), taken_(node.members.size()) {
    for (int index = 0; index < std::ssize(node.members); ++index) indices_[node.members[index].rank] = index;
    for (int tag = layout().tags() - 1; tag >= 0; --tag) {
      if (layout().is_common(tag)) free_[pool_of(layout().kind_of(tag))].push_back(tag);
    }
  }

  /// Its place among the node's members, or -1.
  [[nodiscard]] int index_of(int peer) const { return indices_[peer]; }
  [[nodiscard]] bool shares_memory(int peer) const { return index_of(peer) >= 0 && member(peer).segment != nullptr; }
  /// Whether it is on this rank's node, and has no GPU. Unlike the above, all the ranks there see this alike.
  [[nodiscard]] bool is_cpu_neighbour(int peer) const { return index_of(peer) >= 0 && !member(peer).has_gpu; }

  [[nodiscard]] bool has_slot_for(int peer, SlotKind kind) const {
    const int taken = taken_[index_of(peer)][pool_of(kind)];
    return taken == 0 || (taken < layout().slots_per_peer && !free_[pool_of(kind)].empty());
  }
  Slot take(int peer, SlotKind kind) {
    TOWLINE_ASSERT(has_slot_for(peer, kind));
    const std::size_t pool = pool_of(kind);
    const int tag = free_[pool].empty() ? layout().spare_of(index_of(peer), SlotKind{pool != 0}) : free_[pool].back();
    if (!free_[pool].empty()) free_[pool].pop_back();
    ++taken_[index_of(peer)][pool];
    return {tag, layout().slot(node_.members[node_.own].segment, tag)};
  }
  void give_back(int peer, int tag) {
    const std::size_t pool = pool_of(layout().kind_of(tag));
    --taken_[index_of(peer)][pool];
    if (layout().is_common(tag) && !forfeited_[tag]) free_[pool].push_back(tag);
  }
  /// The slot is never given out again, since a lost peer may yet wake and write it.
  void forfeit(int tag) { forfeited_[tag] = true; }

  /// The slot that the peer has pulled a chunk into, or nothing if this rank may write no such slot.
  [[nodiscard]] std::span<std::byte> slot_at(int peer, int tag) const {
    if (!shares_memory(peer) || !layout().may_write(node_.own, tag)) return {};
    return layout().slot(member(peer).segment, tag);
  }
  /// The same, if it is a slot for GPUs. A chunk that a GPU has put there is sent with no copy.
  [[nodiscard]] std::span<std::byte> gpu_slot_at(int peer, int tag) const {
    return layout().kind_of(tag) == SlotKind::gpu ? slot_at(peer, tag) : std::span<std::byte>();
  }

 private:
  [[nodiscard]] const Layout& layout() const { return node_.layout; }
  [[nodiscard]] const Node::Member& member(int peer) const { return node_.members[index_of(peer)]; }
  /// On a node with no driver, all chunks use the host's pool.
  [[nodiscard]] std::size_t pool_of(SlotKind kind) const {
    return kind == SlotKind::gpu && layout().gpu_slot_bytes > 0;
  }

  const Node node_;
  std::vector<int> indices_;               ///< By world rank.
  std::vector<std::array<int, 2>> taken_;  ///< By member and pool.
  std::array<std::vector<int>, 2> free_;   ///< The common slots, by pool.
  std::vector<bool> forfeited_ = std::vector<bool>(layout().tags());
};

}  // namespace towline::shm
