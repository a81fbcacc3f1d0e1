#include "progress/transport/shm/shm_transport.hpp"

#include "progress/base/assert.hpp"
#include "progress/kernels/copy.hpp"

namespace towline::shm {

static std::uint64_t bit_of(int index) { return std::uint64_t{1} << (index % 64); }

ShmTransport::ShmTransport(Transport& remote, const Node& node, int size, std::size_t packet_bytes)
    : Transport(remote.error),
      remote_(remote),
      layout_(node.layout),
      own_(node.own),
      packet_bytes_(packet_bytes),
      segment_(node.members.empty() ? nullptr : node.members[own_].segment),
      peers_(node.members.size()),
      by_rank_(size),
      due_(segment_ != nullptr ? layout_.news_words() : 0),
      slots_(layout_.tags()) {
  for (int index = 0; index < layout_.ranks; ++index) {
    const Node::Member& member = node.members[index];
    by_rank_[member.rank] = &peers_[index];
    Peer& peer = peers_[index] = {member, index};
    if (member.segment == nullptr) continue;
    peer.out = RingWriter(layout_.ring(member.segment, own_));
    peer.in = RingReader(layout_.ring(segment_, index));
  }
  all_local_ = std::ranges::count_if(node.members, &Node::Member::segment) == size;
  for (int tag = layout_.tags() - 1; tag >= 0; --tag) {
    if (layout_.is_common(tag)) free_slots_[static_cast<std::size_t>(layout_.kind_of(tag))].push_back(tag);
  }
}

void ShmTransport::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  if (!shares_memory(peer)) return remote_.send_packet(peer, packet, completion);
  const auto bytes = static_cast<std::uint32_t>(packet.size() - prefix_bytes);
  send(*by_rank_[peer], {{Record::packet, bytes}, packet.data() + prefix_bytes, &completion});
}

void ShmTransport::send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) {
  if (!shares_memory(peer)) return remote_.send_chunk(peer, tag, chunk, completion);
  Peer& to = *by_rank_[peer];
  if (to.lost) return due_completions_.push_back(&completion);
  if (!layout_.may_write(own_, tag)) return reject(to);
  const std::span<std::byte> slot = layout_.slot(to.segment, tag);
  if (chunk.size() > slot.size()) return reject(to);
  if (chunk.data() != slot.data()) copy_bytes(slot.data(), chunk.data(), chunk.size());
  send(to, {{tag, static_cast<std::uint32_t>(chunk.size())}, nullptr, &completion});
}

void ShmTransport::receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) {
  if (!shares_memory(peer)) return remote_.receive_chunk(peer, tag, chunk, completion);
  TOWLINE_ASSERT(slots_[tag].peer == by_rank_[peer] && chunk.data() == layout_.slot(segment_, tag).data());
  slots_[tag] = {by_rank_[peer], &completion, chunk.size()};
  if (by_rank_[peer]->lost) forfeit(slots_[tag]);
}

void ShmTransport::disconnect(int peer) {
  if (!shares_memory(peer)) return remote_.disconnect(peer);
  Peer& gone = *by_rank_[peer];
  gone.lost = true;
  for (SlotUse& use : slots_) {
    if (use.peer == &gone && use.completion != nullptr) forfeit(use);
  }
  const auto is_chunk = [](const Outgoing& outgoing) { return outgoing.record.what >= 0; };
  for (const Outgoing& outgoing : gone.waiting) {
    if (is_chunk(outgoing)) due_completions_.push_back(outgoing.completion);
  }
  std::erase_if(gone.waiting, is_chunk);
}

void ShmTransport::expel(int peer) {
  if (!shares_memory(peer)) return;
  by_rank_[peer]->out.expel_reader();
  tell(*by_rank_[peer]);
}

void ShmTransport::forfeit(SlotUse& use) {
  use.forfeit = true;
  due_completions_.push_back(std::exchange(use.completion, nullptr));
}

void ShmTransport::send(Peer& peer, const Outgoing& outgoing) try {
  Outgoing rest = outgoing;
  if (!peer.waiting.empty() || !write(peer, rest)) peer.waiting.push_back(rest);
} catch (const Corrupt&) {
  reject(peer);
}

/// Returns whether all of it went. A packet is cut where the ring ends or is full, so it may have any size.
bool ShmTransport::write(Peer& peer, Outgoing& outgoing) {
  for (Record& record = outgoing.record;;) {
    const std::ptrdiff_t room = peer.out.room(record.body_bytes());
    if (room < 0) return false;
    const bool whole = record.body_bytes() <= static_cast<std::size_t>(room);
    peer.out.write(whole ? record : Record{Record::part_of_packet, static_cast<std::uint32_t>(room)}, outgoing.body);
    tell(peer);
    if (whole) break;
    outgoing.body += room;
    record.bytes -= room;
  }
  due_completions_.push_back(outgoing.completion);
  return true;
}

void ShmTransport::tell(const Peer& peer) const {
  Layout::news(peer.segment, own_ / 64).fetch_or(bit_of(own_));
  peer.doorbell->ring();
}

bool ShmTransport::has_news() const {
  for (std::size_t word = 0; word < due_.size(); ++word) {
    if (due_[word] != 0 || Layout::news(segment_, word).load() != 0) return true;
  }
  return !due_completions_.empty();
}

bool ShmTransport::poll(const Deliver& deliver) {
  bool any = !all_local_ && remote_.poll(deliver);
  for (std::size_t word = 0; word < due_.size(); ++word) {
    std::atomic<std::uint64_t>& news = Layout::news(segment_, word);
    std::uint64_t senders = std::exchange(due_[word], 0);
    if (news.load(std::memory_order_relaxed) != 0) senders |= news.exchange(0, std::memory_order_acquire);
    for (; senders != 0 && !error; senders &= senders - 1, any = true) {
      const std::size_t index = 64 * word + std::countr_zero(senders);
      if (index < peers_.size() && peers_[index].segment != nullptr) {
        serve(peers_[index], deliver);
      } else {
        error = "this rank's shared memory has been overwritten";
      }
    }
  }
  any |= !due_completions_.empty();
  while (!due_completions_.empty()) {
    Completion& completion = *due_completions_.back();
    due_completions_.pop_back();
    completion.completed(0);
  }
  return any;
}

/// It stops after one chunk, so that its slot is asked for again while the sender is still filling the others.
void ShmTransport::serve(Peer& peer, const Deliver& deliver) try {
  peer.in.look();
  for (bool more = true; more && !peer.in.empty() && !error;) {
    const auto [record, body] = peer.in.next();
    more = record.what < 0;
    if (more) {
      take_packet(peer, record, body, deliver);
    } else {
      take_chunk(peer, record);
    }
  }
  if (!peer.in.empty()) {
    due_[peer.index / 64] |= bit_of(peer.index);
  } else if (peer.in.expelled()) {
    deliver(peer.rank, {});
  }
  if (peer.in.release()) tell(peer);
  while (!peer.waiting.empty() && write(peer, peer.waiting.front())) peer.waiting.pop_front();
} catch (const Corrupt&) {
  reject(peer);
}

void ShmTransport::take_packet(Peer& peer, Record record, std::span<const std::byte> body, const Deliver& deliver) {
  if (record.what == Record::packet && peer.parts.empty()) return deliver(peer.rank, body);
  if (peer.parts.size() + body.size() > packet_bytes_) throw Corrupt();
  peer.parts.insert(peer.parts.end(), body.begin(), body.end());
  if (record.what == Record::part_of_packet) return;
  deliver(peer.rank, peer.parts);
  peer.parts.clear();
}

void ShmTransport::take_chunk(const Peer& peer, Record record) {
  if (peer.lost) return;
  if (record.what >= std::ssize(slots_)) throw Corrupt();
  SlotUse& use = slots_[record.what];
  if (use.peer != &peer || use.completion == nullptr || record.bytes > use.bytes) throw Corrupt();
  std::exchange(use.completion, nullptr)->completed(record.bytes);
}

void ShmTransport::reject(const Peer& peer) {
  if (!error) error = "the memory shared with rank " + std::to_string(peer.rank) + " has been overwritten";
}

bool ShmTransport::has_slot_for(int peer, SlotKind kind) const {
  const auto pool = static_cast<std::size_t>(at_hand(kind));
  const int taken = by_rank_[peer]->slots[pool];
  return taken == 0 || (taken < layout_.slots_per_peer && !free_slots_[pool].empty());
}

Slot ShmTransport::take_slot(int peer, SlotKind kind) {
  TOWLINE_ASSERT(has_slot_for(peer, kind));
  const auto pool = static_cast<std::size_t>(at_hand(kind));
  Peer& sender = *by_rank_[peer];
  std::vector<int>& common = free_slots_[pool];
  const int tag = common.empty() ? layout_.spare_of(sender.index, at_hand(kind)) : common.back();
  if (!common.empty()) common.pop_back();
  slots_[tag].peer = &sender;
  ++sender.slots[pool];
  return {tag, layout_.slot(segment_, tag)};
}

std::span<std::byte> ShmTransport::gpu_slot_at(int peer, int tag) const {
  if (!shares_memory(peer) || !layout_.may_write(own_, tag) || layout_.kind_of(tag) != SlotKind::gpu) return {};
  return layout_.slot(by_rank_[peer]->segment, tag);
}

void ShmTransport::give_back(int slot) {
  TOWLINE_ASSERT(slots_[slot].completion == nullptr);
  const auto pool = static_cast<std::size_t>(layout_.kind_of(slot));
  --std::exchange(slots_[slot].peer, nullptr)->slots[pool];
  if (layout_.is_common(slot) && !slots_[slot].forfeit) free_slots_[pool].push_back(slot);
}

}  // namespace towline::shm
