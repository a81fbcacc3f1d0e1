#include "progress/transport/outbox.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace towline {
namespace {

/// More would only lengthen MPI's lists. What waits meanwhile is packed all the tighter.
constexpr int most_in_flight = 8;

}  // namespace

Outbox::~Outbox() {
  for (Line& line : lines_) sent_.splice(sent_.end(), line.waiting);
  while (!sent_.empty()) free(sent_.front());
}

std::size_t Outbox::packet_bytes(const Config& config) {
  return (Transport::prefix_bytes + wire::max_overhead_bytes + config.eager_bytes + 63) / 64 * 64;
}

void Outbox::tell_losses(int peer) {
  if (peer == context_.rank || peers_.is_lost(peer)) return;
  const std::size_t facts = peers_.lost.size() + peers_.dead.size();
  if (std::exchange(lines_[peer].facts_told, facts) == facts) return;
  for (const auto& [rank, evidence] : peers_.lost)
    post(peer, wire::Lost{.world_rank = rank, .evidence = evidence, .died = peers_.dead.contains(rank)});
}

std::size_t Outbox::stranded() const {
  std::size_t packets = 0;
  for (const auto& [peer, evidence] : peers_.lost) packets += lines_[peer].packets;
  if (!closed_) return packets;
  for (const int peer : peers_.parted) packets += peers_.has_parted(peer) ? lines_[peer].packets : 0;
  return packets;
}

std::byte* Outbox::append(int peer, std::size_t bytes) {
  Packets& waiting = lines_[peer].waiting;
  const bool fits = !waiting.empty() && waiting.back().used + bytes <= waiting.back().capacity;
  Packet& packet = fits ? waiting.back() : room_for(peer, bytes);
  packet.used += bytes;
  ++context_.counters.envelopes_sent;
  return packet.bytes() + packet.used - bytes;
}

/// A peer's first packet starts small and grows once, so that a word to each of a thousand peers takes little memory.
Outbox::Packet& Outbox::room_for(int peer, std::size_t bytes) {
  Packets& waiting = lines_[peer].waiting;
  Packet* last = waiting.empty() ? nullptr : &waiting.back();
  if (last == nullptr) busy_peers_.push_back(peer);
  const std::size_t capacity = std::min(last == nullptr ? bytes + 128 : packet_bytes_, packet_bytes_);
  Packet& packet = *new (context_.memory.allocate(sizeof(Packet) + capacity)) Packet(*this, peer, capacity);
  waiting.push_back(packet);
  ++packets_;
  ++lines_[peer].packets;
  if (last != nullptr && last->used + bytes <= packet_bytes_) {
    packet.used = last->used;
    std::memcpy(packet.bytes(), last->bytes(), last->used);
    free(*last);
  }
  return packet;
}

void Outbox::send_waiting() {
  std::erase_if(busy_peers_, [this](int rank) {
    Line& peer = lines_[rank];
    // A lost peer's last packet tells it so, and this rank may end before the peer takes any.
    for (; !peer.waiting.empty() && (peer.in_flight < most_in_flight || peers_.is_lost(rank)); ++peer.in_flight) {
      Packet& packet = take_front(peer.waiting);
      sent_.push_back(packet);
      transport_.send_packet(rank, {packet.bytes(), packet.used}, packet);
      ++context_.counters.packets_sent;
    }
    return peer.waiting.empty();
  });
}

void Outbox::retire(Packet& packet) {
  --lines_[packet.peer].in_flight;
  free(packet);
}

void Outbox::free(Packet& packet) {
  const std::size_t bytes = sizeof(Packet) + packet.capacity;
  --packets_;
  --lines_[packet.peer].packets;
  packet.~Packet();
  context_.memory.deallocate(&packet, bytes);
}

}  // namespace towline
