#include "progress/transport/shm/shm_transport.hpp"

#include "progress/base/assert.hpp"
#include "progress/kernels/copy.hpp"

namespace towline::shm {

static std::uint64_t bit_of(int index) { return std::uint64_t{1} << (index % 64); }

ShmTransport::ShmTransport(Context& context, Transport& remote, const Node& node, std::size_t packet_bytes)
    : fatal_error_(context.fatal_error),
      remote_(remote),
      layout_(node.layout),
      own_(node.own),
      packet_bytes_(packet_bytes),
      segment_(node.members.empty() ? nullptr : node.members[own_].segment),
      peers_(node.members.size()),
      slots_(node, context.size),
      due_(segment_ != nullptr ? layout_.news_words() : 0),
      landings_(layout_.tags()) {
  for (int index = 0; index < layout_.ranks; ++index) {
    const Node::Member& member = node.members[index];
    Peer& peer = peers_[index] = {member, index};
    if (member.segment == nullptr) continue;
    peer.out = RingWriter(layout_.ring(member.segment, own_));
    peer.in = RingReader(layout_.ring(segment_, index));
  }
  all_local_ = std::ranges::count_if(node.members, &Node::Member::segment) == context.size;
}

void ShmTransport::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.send_packet(peer, packet, completion);
  const auto bytes = static_cast<std::uint32_t>(packet.size() - prefix_bytes);
  send(local(peer), {{Record::packet, bytes}, packet.data() + prefix_bytes, &completion});
}

void ShmTransport::send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.send_chunk(peer, tag, chunk, completion);
  Peer& to = local(peer);
  if (to.lost) return due_completions_.push_back(&completion);
  const std::span<std::byte> slot = slots_.slot_at(peer, tag);
  if (slot.empty() || chunk.size() > slot.size()) return reject(to);
  if (chunk.data() != slot.data()) copy_bytes(slot.data(), chunk.data(), chunk.size());
  send(to, {.record = {tag, static_cast<std::uint32_t>(chunk.size())}, .body = nullptr, .completion = &completion});
}

void ShmTransport::receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) {
  if (!slots_.shares_memory(peer)) return remote_.receive_chunk(peer, tag, chunk, completion);
  TOWLINE_ASSERT(landings_[tag].completion == nullptr && chunk.data() == layout_.slot(segment_, tag).data());
  landings_[tag] = {&local(peer), &completion, chunk.size()};
  if (local(peer).lost) cut_short(tag);
}

void ShmTransport::disconnect(int peer) {
  if (!slots_.shares_memory(peer)) return remote_.disconnect(peer);
  Peer& gone = local(peer);
  gone.lost = true;
  for (int tag = 0; tag < std::ssize(landings_); ++tag) {
    if (landings_[tag].peer == &gone) cut_short(tag);
  }
  const auto is_chunk = [](const Outgoing& outgoing) { return outgoing.record.what >= 0; };
  for (const Outgoing& outgoing : gone.waiting) {
    if (is_chunk(outgoing)) due_completions_.push_back(outgoing.completion);
  }
  std::erase_if(gone.waiting, is_chunk);
}

void ShmTransport::expel(int peer) {
  if (!slots_.shares_memory(peer)) return;
  local(peer).out.expel_reader();
  tell(local(peer));
}

void ShmTransport::cut_short(int tag) {
  slots_.forfeit(tag);
  due_completions_.push_back(std::exchange(landings_[tag], {}).completion);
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

bool ShmTransport::poll(const Listener& listener) {
  bool any = !all_local_ && remote_.poll(listener);
  for (std::size_t word = 0; word < due_.size(); ++word) {
    std::atomic<std::uint64_t>& news = Layout::news(segment_, word);
    std::uint64_t senders = std::exchange(due_[word], 0);
    if (news.load(std::memory_order_relaxed) != 0) senders |= news.exchange(0, std::memory_order_acquire);
    for (; senders != 0 && !fatal_error_; senders &= senders - 1) {
      any = true;
      const std::size_t index = 64 * word + std::countr_zero(senders);
      if (index < peers_.size() && peers_[index].segment != nullptr) {
        serve(peers_[index], listener);
      } else {
        fatal_error_.set("this rank's shared memory has been overwritten");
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
void ShmTransport::serve(Peer& peer, const Listener& listener) try {
  peer.in.look();
  for (bool more = true; more && !peer.in.empty() && !fatal_error_;) {
    const auto [record, body] = peer.in.next();
    more = record.what < 0;
    if (more) {
      take_packet(peer, record, body, listener);
    } else {
      take_chunk(peer, record);
    }
  }
  if (!peer.in.empty()) {
    due_[peer.index / 64] |= bit_of(peer.index);
  } else if (peer.in.expelled()) {
    listener.on_expulsion(peer.rank);
  }
  if (peer.in.release()) tell(peer);
  while (!peer.waiting.empty() && write(peer, peer.waiting.front())) peer.waiting.pop_front();
} catch (const Corrupt&) {
  reject(peer);
}

void ShmTransport::take_packet(Peer& peer, Record record, std::span<const std::byte> body, const Listener& listener) {
  if (record.what == Record::packet && peer.parts.empty()) return listener.on_packet(peer.rank, body);
  if (peer.parts.size() + body.size() > packet_bytes_) throw Corrupt();
  peer.parts.insert(peer.parts.end(), body.begin(), body.end());
  if (record.what == Record::part_of_packet) return;
  listener.on_packet(peer.rank, peer.parts);
  peer.parts.clear();
}

void ShmTransport::take_chunk(const Peer& peer, Record record) {
  if (peer.lost) return;
  if (record.what >= std::ssize(landings_)) throw Corrupt();
  Landing& landing = landings_[record.what];
  if (landing.peer != &peer || record.bytes > landing.bytes) throw Corrupt();
  std::exchange(landing, {}).completion->completed(record.bytes);
}

void ShmTransport::reject(const Peer& peer) {
  fatal_error_.set("the memory shared with rank " + std::to_string(peer.rank) + " has been overwritten");
}

}  // namespace towline::shm
