#include "progress/transport/shm/shm_transport.hpp"

#include "progress/kernels/copy.hpp"

namespace towline::shm {

ShmTransport::ShmTransport(Context& context, Transport& remote, const Node& node, std::size_t packet_bytes)
    : context_(context),
      fatal_error_(context.fatal_error),
      remote_(remote),
      packet_bytes_(packet_bytes),
      peers_(node.members.size()),
      slots_(node, context.size) {
  for (int index = 0; index < node.layout.ranks; ++index) {
    const Node::Member& member = node.members[index];
    Peer& peer = peers_[index];
    peer = {member};
    if (member.segment == nullptr) continue;
    peer.out = RingWriter(node.layout.ring(member.segment, node.own));
    peer.in = RingReader(node.layout.ring(node.members[node.own].segment, index));
    polled_.push_back(&peer);
  }
  all_local_ = std::ssize(polled_) == context.size;
}

void ShmTransport::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.send_packet(peer, packet, completion);
  const auto bytes = static_cast<std::uint32_t>(packet.size() - prefix_bytes);
  send(local(peer),
       {.record = {Record::Kind::packet, bytes}, .packet = packet.data() + prefix_bytes, .completion = &completion});
}

void ShmTransport::send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.send_chunk(peer, tag, chunk, completion);
  Peer& to = local(peer);
  if (to.lost) return due_completions_.push_back(&completion);
  const Slot named{tag, slots_.slot_at(peer, tag)};
  if (named.bytes.empty() || chunk.size() > named.bytes.size()) return reject(to);
  // Should this rank die, the receiver must find every trade in its ring, or it would take back a slot that has moved
  // on.
  const bool may_trade = !chunk.empty() && takes_chunk_at_once(to);
  const Slot slot = may_trade ? slots_.slot_to_fill(named, chunk.data()) : named;
  // An exchange, too, begins with a few cold slots, but its reader wants them in the cache.
  const bool one_way = ++chunks_sent_in_a_row_ > 8;
  if (chunk.data() != slot.bytes.data()) {
    if (one_way && slot.tag == named.tag) {
      to.cold_copier.copy(slot.bytes.data(), chunk.data(), chunk.size());
    } else {
      copy_bytes(slot.bytes.data(), chunk.data(), chunk.size());
    }
  }
  const FilledSlot filled{.named = tag, .filled = slot.tag, .bytes = static_cast<std::uint32_t>(chunk.size())};
  send(to, {.record = {Record::Kind::chunk, sizeof filled}, .chunk = filled, .completion = &completion});
}

bool ShmTransport::takes_chunk_at_once(Peer& peer) try {
  return peer.waiting.empty() && std::cmp_greater_equal(peer.out.room(sizeof(FilledSlot)), sizeof(FilledSlot));
} catch (const Corrupt&) {
  reject(peer);
  return false;
}

void ShmTransport::receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.receive_chunk(peer, tag, chunk, completion);
  local(peer).landings.push_back({tag, chunk.size(), &completion});
  if (local(peer).lost) cut_short(local(peer));
}

void ShmTransport::disconnect(int peer) {
  if (!slots_.shares_memory(peer)) return remote_.disconnect(peer);
  Peer& gone = local(peer);
  gone.lost = true;
  cut_short(gone);
  const auto is_chunk = [](const Outgoing& outgoing) { return outgoing.record.kind == Record::Kind::chunk; };
  for (const Outgoing& outgoing : gone.waiting) {
    if (is_chunk(outgoing)) due_completions_.push_back(outgoing.completion);
  }
  std::erase_if(gone.waiting, is_chunk);
}

void ShmTransport::expel(int peer) {
  if (!slots_.shares_memory(peer)) return remote_.expel(peer);
  Peer& gone = local(peer);
  gone.expelled = true;
  gone.out.expel_reader();
  gone.ring();
}

/// Ends the chunks that were pulled from a lost peer.
void ShmTransport::cut_short(Peer& peer) {
  for (const Landing& landing : std::exchange(peer.landings, {})) {
    slots_.forfeit(peer.rank, landing.tag);
    due_completions_.push_back(landing.completion);
  }
  if (peer.dead) slots_.reclaim(peer.rank);
}

void ShmTransport::send(Peer& peer, const Outgoing& outgoing) try {
  if (peer.dead) return due_completions_.push_back(outgoing.completion);
  Outgoing rest = outgoing;
  if (!peer.waiting.empty() || !write(peer, rest)) peer.waiting.push_back(rest);
} catch (const Corrupt&) {
  reject(peer);
}

/// Returns whether all of it went. A packet is cut where the ring ends or is full, so it may have any size.
bool ShmTransport::write(Peer& peer, Outgoing& outgoing) {
  for (Record& record = outgoing.record;;) {
    const std::ptrdiff_t room = peer.expelled ? -1 : peer.out.room(record.bytes);
    if (room < 0) return false;
    const bool whole = record.bytes <= room;
    const std::byte* body =
        outgoing.packet != nullptr ? outgoing.packet : reinterpret_cast<const std::byte*>(&outgoing.chunk);
    peer.out.write(whole ? record : Record{Record::Kind::part_of_packet, static_cast<std::uint32_t>(room)}, body);
    peer.ring();
    if (whole) break;
    outgoing.packet += room;
    record.bytes -= room;
  }
  due_completions_.push_back(outgoing.completion);
  return true;
}

bool ShmTransport::has_news() const {
  return !due_completions_.empty() || std::ranges::any_of(polled_, [](const Peer* peer) { return has_news(*peer); });
}

/// With no peer beyond shared memory, the other transport only has deaths to tell of, and a look costs a system call.
bool ShmTransport::poll_remote(const Listener& listener) {
  if (!context_.joined) return !all_local_ && remote_.poll(listener);
  if (all_local_ && context_.now < next_look_for_deaths_) return false;
  next_look_for_deaths_ = context_.now + std::chrono::microseconds(500);
  const auto on_breakage = [this, &listener](int peer, Breakage breakage) {
    if (slots_.shares_memory(peer)) note_death(local(peer), listener);
    listener.on_breakage(peer, breakage);
  };
  return remote_.poll({std::cref(listener.on_packet), std::cref(listener.on_expulsion), on_breakage});
}

/// What it had published counts. A record that it had only begun never shows in the ring.
void ShmTransport::note_death(Peer& peer, const Listener& listener) {
  while (!fatal_error_ && !peer.in.empty()) serve(peer, listener);
  peer.dead = true;
  slots_.reclaim(peer.rank);
  for (const Outgoing& outgoing : std::exchange(peer.waiting, {})) due_completions_.push_back(outgoing.completion);
}

bool ShmTransport::poll(const Listener& listener) {
  bool any = poll_remote(listener);
  for (Peer* peer : polled_) {
    if (!has_news(*peer)) continue;
    any = true;
    serve(*peer, listener);
  }
  any |= !due_completions_.empty();
  while (!due_completions_.empty()) {
    Completion& completion = *due_completions_.back();
    due_completions_.pop_back();
    completion.completed(0);
  }
  return any;
}

/// It stops after one chunk, so that its slot is asked for again while the sender is still filling the others. And it
/// stops after a few packets, or a peer that pulls as fast as it is answered would keep the turn from ending.
void ShmTransport::serve(Peer& peer, const Listener& listener) try {
  for (int left = 4; left > 0 && !fatal_error_ && !peer.in.empty(); --left) {
    const auto [record, body] = peer.in.next();
    if (record.kind == Record::Kind::chunk) left = 0;
    switch (record.kind) {
      case Record::Kind::packet:
      case Record::Kind::part_of_packet: take_packet(peer, record, body, listener); break;
      case Record::Kind::chunk: take_chunk(peer, body); break;
      case Record::Kind::expulsion:
        peer.in.close();
        listener.on_expulsion(peer.rank);
        break;
      default: throw Corrupt();
    }
  }
  if (peer.in.release()) peer.ring();
  while (!peer.waiting.empty() && write(peer, peer.waiting.front())) peer.waiting.pop_front();
} catch (const Corrupt&) {
  reject(peer);
}

void ShmTransport::take_packet(Peer& peer, Record record, std::span<const std::byte> body, const Listener& listener) {
  if (record.kind == Record::Kind::packet && peer.parts.empty()) return listener.on_packet(peer.rank, body);
  if (peer.parts.size() + body.size() > packet_bytes_) throw Corrupt();
  peer.parts.insert(peer.parts.end(), body.begin(), body.end());
  if (record.kind == Record::Kind::part_of_packet) return;
  listener.on_packet(peer.rank, peer.parts);
  peer.parts.clear();
}

void ShmTransport::take_chunk(Peer& peer, std::span<const std::byte> body) {
  chunks_sent_in_a_row_ = 0;
  FilledSlot slot;
  if (body.size() != sizeof slot) throw Corrupt();
  std::memcpy(&slot, body.data(), sizeof slot);
  if (peer.lost) {
    if (slot.filled != slot.named && !slots_.note_late_trade(peer.rank, slot.named, slot.filled)) throw Corrupt();
    return;
  }
  const auto landing = std::ranges::find(peer.landings, slot.named, &Landing::tag);
  if (landing == peer.landings.end() || slot.bytes > landing->bytes) throw Corrupt();
  if (slot.filled != slot.named && !slots_.note_trade(slot.named, slot.filled)) throw Corrupt();
  Completion& completion = *landing->completion;
  peer.landings.erase(landing);
  completion.completed(slot.bytes);
}

void ShmTransport::reject(const Peer& peer) {
  fatal_error_.set("the memory shared with rank " + std::to_string(peer.rank) + " has been overwritten");
}

}  // namespace towline::shm
