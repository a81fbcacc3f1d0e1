#include "progress/wire/envelope.hpp"

#include <cstring>

#include "progress/base/utf8.hpp"

namespace towline {
namespace {

static_assert(sizeof(Header) == 40 && sizeof(Signature) == 32 && max_text_bytes % 8 == 0);
static_assert(static_cast<int>(Errc::peer_lost) < 16 && max_text_bytes < 1 << 13, "each must fit its field");

constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

std::size_t text_bytes(const Envelope& envelope) { return head_of(envelope.text, max_text_bytes).size(); }

void append(std::byte*& to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  std::memset(to + padded(bytes) - 8, 0, 8);
  std::memcpy(to, from, bytes);
  to += padded(bytes);
}

/// The next `bytes` of the packet, or null if it has fewer.
const std::byte* take(std::span<const std::byte>& packet, std::uint64_t bytes) {
  if (bytes > packet.size() || padded(bytes) > packet.size()) return nullptr;
  const std::byte* start = packet.data();
  packet = packet.subspan(padded(bytes));
  return start;
}

bool detail_fits(const Header& header) {
  switch (header.verb) {
    case Verb::rendezvous:
    case Verb::ready: return header.detail <= static_cast<int>(Offer::chunks_of_gpu);
    default: return header.detail <= static_cast<int>(Errc::peer_lost);  // The last Errc, and no Standing is larger.
  }
}

}  // namespace

std::size_t wire_bytes(const Envelope& envelope) {
  return sizeof(Header) + (envelope.header.collective ? sizeof(Signature) : 0) + padded(text_bytes(envelope)) +
         padded(envelope.payload_bytes());
}

void write(const Envelope& envelope, std::byte* to) {
  const auto length = static_cast<std::uint16_t>(text_bytes(envelope));
  std::memcpy(to, &envelope.header, sizeof(Header));
  if (length != envelope.header.text_bytes) {
    Header header = envelope.header;
    header.text_bytes = length;
    std::memcpy(to, &header, sizeof header);
  }
  to += sizeof(Header);
  if (envelope.header.collective) append(to, &envelope.signature, sizeof(Signature));
  append(to, envelope.text.data(), length);
  append(to, envelope.payload, envelope.payload_bytes());
}

bool parse(std::span<const std::byte>& packet, Envelope& envelope) {
  Header& header = envelope.header;
  const std::byte* next = take(packet, sizeof header);
  if (next == nullptr) return false;
  std::memcpy(&header, next, sizeof header);
  if (header.verb > Verb::bye || !detail_fits(header) || header.text_bytes > max_text_bytes) return false;
  if (static_cast<Type>(header.type) > Type::float64) return false;

  if (header.collective) {
    Signature& signature = envelope.signature;
    next = take(packet, sizeof signature);
    if (next == nullptr) return false;
    std::memcpy(&signature, next, sizeof signature);
    if (!is_collective(signature.kind) || signature.type > Type::float64 || signature.op > Op::bit_xor ||
        signature.label_bytes > header.text_bytes) {
      return false;
    }
  }

  next = take(packet, header.text_bytes);
  if (next == nullptr) return false;
  envelope.text = {reinterpret_cast<const char*>(next), header.text_bytes};
  envelope.payload = take(packet, envelope.payload_bytes());
  return envelope.payload != nullptr;
}

Envelope carrying(Header header, const Failure& failure) {
  header.detail = static_cast<std::uint8_t>(failure.code);
  return {.header = header, .text = failure.text};
}

Failure failure_in(const Envelope& envelope) {
  return {static_cast<Errc>(envelope.header.detail), std::string(envelope.text)};
}

}  // namespace towline
