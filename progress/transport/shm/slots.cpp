#include "progress/transport/shm/slots.hpp"

#include <utility>

#include "progress/base/assert.hpp"

namespace towline::shm {

Slots::Slots(const Node& node, int size) : node_(node), indices_(size, -1), taken_(node.members.size()) {
  for (int index = 0; index < std::ssize(node.members); ++index) indices_[node.members[index].rank] = index;
  if (node.members.empty() || node.members[node.own].segment == nullptr) return;
  for (int number = 0; number < layout().slot_count(); ++number) {
    if (layout().is_common(number))
      pools_[pool_of(layout().kind_of(number))].push_back({slot_of(tag_of(node.own, number))});
  }
}

bool Slots::has_slot_for(int peer, SlotKind kind) const {
  const int taken = taken_[index_of(peer)][pool_of(kind)];
  return taken == 0 || (taken < layout().slots_per_peer && !pools_[pool_of(kind)].empty());
}

/// It takes the slot that is of least use to this rank as a sender.
Slot Slots::take(int peer, SlotKind kind) {
  TOWLINE_ASSERT(has_slot_for(peer, kind));
  const std::size_t index = pool_of(kind);
  ++taken_[index_of(peer)][index];
  Pool& pool = pools_[index];
  if (pool.empty()) return slot_of(tag_of(node_.own, layout().spare_of(index_of(peer), SlotKind{index != 0})));
  const Slot slot = pool.front().slot;
  pool.erase(pool.begin());
  return slot;
}

bool Slots::is_possible_trade(int named, int filled) const {
  const bool is_own = std::ranges::any_of(pools_[0], [&](const FreeSlot& free) { return free.slot.tag == filled; });
  return !is_own && is_tradable(named) && is_tradable(filled);
}

bool Slots::note_trade(int named, int filled) {
  if (!is_possible_trade(named, filled)) return false;
  trades_.emplace_back(named, filled);
  return true;
}

bool Slots::note_late_trade(int peer, int named, int filled) {
  const auto forfeit =
      std::ranges::find_if(forfeited_, [&](const Forfeit& each) { return each.peer == peer && each.named == named; });
  if (forfeit == forfeited_.end() || !is_possible_trade(named, filled)) return false;
  forfeit->owned = filled;
  return true;
}

Slot Slots::landed(Slot named) {
  const auto trade = std::ranges::find(trades_, named.tag, &std::pair<int, int>::first);
  if (trade == trades_.end()) return named;
  const int filled = trade->second;
  trades_.erase(trade);
  return slot_of(filled);
}

void Slots::give_back(int peer, int tag, const Piece& content) {
  const std::size_t index = pool_of(layout().kind_of(number_of(tag)));
  --taken_[index_of(peer)][index];
  if (!layout().is_common(number_of(tag))) return;
  for (Forfeit& forfeit : forfeited_) {
    if (forfeit.named != tag || std::exchange(forfeit.given_back, true)) continue;
    return free_reclaimed();
  }
  pools_[index].push_back({.slot = slot_of(tag), .warm = true, .content = content});
}

void Slots::reclaim(int peer) {
  for (Forfeit& forfeit : forfeited_) {
    if (forfeit.peer == peer && layout().kind_of(number_of(forfeit.named)) == SlotKind::host) forfeit.reclaimed = true;
  }
  free_reclaimed();
}

void Slots::free_reclaimed() {
  std::erase_if(forfeited_, [this](const Forfeit& forfeit) {
    const bool is_free = forfeit.given_back && forfeit.reclaimed;
    if (is_free) pools_[0].insert(pools_[0].begin(), {slot_of(forfeit.owned)});
    return is_free;
  });
}

bool Slots::is_tradable(int tag) const {
  return node_.all_mapped && tag >= 0 && home_of(tag) < layout().ranks && number_of(tag) < layout().slots;
}

std::span<std::byte> Slots::slot_at(int peer, int tag) const {
  if (!shares_memory(peer)) return {};
  const bool is_peers_own = home_of(tag) == index_of(peer) && layout().may_write(node_.own, number_of(tag));
  return is_peers_own || is_tradable(tag) ? slot_of(tag).bytes : std::span<std::byte>();
}

std::span<std::byte> Slots::gpu_slot_at(int peer, int tag) const {
  return layout().kind_of(number_of(tag)) == SlotKind::gpu ? slot_at(peer, tag) : std::span<std::byte>();
}

const std::byte* Slots::source_of(const Piece& piece) const {
  const auto copy = std::ranges::find(pools_[0], piece, &FreeSlot::content);
  return copy != pools_[0].end() ? copy->slot.bytes.data() : piece.start;
}

Slot Slots::slot_to_fill(Slot named, const std::byte* source) {
  if (!is_tradable(named.tag)) return named;
  Pool& pool = pools_[0];
  const auto newest = [&](auto fits) { return std::find_if(pool.rbegin(), pool.rend(), fits); };
  auto choice = newest([&](const FreeSlot& free) { return free.slot.bytes.data() == source; });
  if (choice == pool.rend()) choice = newest([](const FreeSlot& free) { return free.warm && free.content == Piece(); });
  if (choice == pool.rend()) choice = newest([](const FreeSlot& free) { return free.warm; });
  if (choice == pool.rend()) return named;
  const Slot warm = choice->slot;
  pool.erase(std::next(choice).base());
  pool.insert(pool.begin(), {named});
  return warm;
}

}  // namespace towline::shm
