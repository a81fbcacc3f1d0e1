#include "progress/outbox.hpp"

#include "progress/engine.hpp"

namespace towline {
namespace {

/// More would only lengthen MPI's lists. What waits meanwhile is packed all the tighter.
constexpr int most_in_flight = 8;

/// Includes the receiver's own record of the message, or empty messages would be free.
std::size_t cost_of(const Envelope& envelope) { return envelope.header.bytes + envelope.text.size() + 256; }

}  // namespace

Outbox::Outbox(Engine& engine) : engine_(engine), packet_bytes_(packet_bytes(engine.config)), peers_(engine.size) {
  for (Peer& peer : peers_) peer.credit = engine.config.credit_bytes;
}

Outbox::~Outbox() {
  for (Peer& peer : peers_) sent_.splice(sent_.end(), peer.waiting);
  while (!sent_.empty()) retire(sent_.front());
}

std::size_t Outbox::packet_bytes(const Config& config) {
  return (Transport::prefix_bytes + max_overhead_bytes + config.eager_bytes + 63) / 64 * 64;
}

void Outbox::post(int peer, const Envelope& envelope) {
  if (closed_) return;
  Packets& waiting = peers_[peer].waiting;
  const std::size_t bytes = wire_bytes(envelope);
  if (waiting.empty()) busy_peers_.push_back(peer);
  if (waiting.empty() || waiting.back().used + bytes > packet_bytes_) {
    waiting.push_back(*new (engine_.recycler.allocate(sizeof(Packet) + packet_bytes_)) Packet(*this, peer));
    ++packets_;
  }
  Packet& packet = waiting.back();
  write(envelope, packet.bytes() + packet.used);
  packet.used += bytes;
  ++engine_.counters.envelopes_sent;
}

void Outbox::flush() {
  std::erase_if(busy_peers_, [this](int rank) {
    Peer& peer = peers_[rank];
    for (; !peer.waiting.empty() && peer.in_flight < most_in_flight; ++peer.in_flight) {
      Packet& packet = take_front(peer.waiting);
      sent_.push_back(packet);
      engine_.transport.send_packet(rank, {packet.bytes(), packet.used}, packet);
      ++engine_.counters.packets_sent;
    }
    return peer.waiting.empty();
  });
}

void Outbox::retire(Packet& packet) {
  --peers_[packet.peer].in_flight;
  --packets_;
  packet.~Packet();
  engine_.recycler.deallocate(&packet, sizeof(Packet) + packet_bytes_);
}

bool Outbox::spend(int peer, const Envelope& envelope) {
  std::size_t& credit = peers_[peer].credit;
  if (cost_of(envelope) > credit) return false;
  credit -= cost_of(envelope);
  return true;
}

void Outbox::repay(int peer, const Envelope& envelope) {
  std::size_t& owed = peers_[peer].owed;
  owed += cost_of(envelope);
  if (owed >= engine_.config.credit_bytes / 4) post(peer, {{.verb = Verb::credit, .bytes = std::exchange(owed, 0)}});
}

}  // namespace towline
