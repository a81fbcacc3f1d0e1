#include <algorithm>
#include <cstring>
#include <vector>

#include "progress/wire/envelope.hpp"
#include "support/catch.hpp"

using namespace towline;

namespace {

using Packet = std::vector<std::byte>;

Packet packet_of(const auto& envelope) {
  Packet packet(wire::write(envelope, nullptr));
  wire::write(envelope, packet.data());
  return packet;
}

Packet sample_packet(void (*alter)(wire::CollectiveMessage&) = nullptr) {
  static constexpr std::array payload{std::byte{1}, std::byte{2}, std::byte{3}};
  const Signature signature{.count = 3, .label_bytes = 4, .kind = Kind::all_reduce, .type = Type::uint8};
  wire::CollectiveMessage message{.call = {.channel = 9, .source = 3, .signature = signature, .text = "loss"},
                                  .body = {.credit = 300, .bytes = 3, .payload = payload}};
  if (alter != nullptr) alter(message);
  return packet_of(message);
}

bool parses(std::span<const std::byte> packet) {
  return wire::read(packet, [](const auto& /*envelope*/, bool /*counted*/) {});
}

template <class Envelope>
Envelope read_back(const Packet& packet) {
  std::span<const std::byte> rest = packet;
  std::optional<Envelope> found;
  wire::read(rest, [&]<class Read>(const Read& envelope, bool /*counted*/) {
    if constexpr (std::is_same_v<Read, Envelope>) found = envelope;
  });
  REQUIRE(found);
  CHECK(rest.empty());
  return *found;
}

}  // namespace

TEST_CASE("an envelope is read as it was written") {
  const Packet packet = sample_packet();
  const auto [call, body] = read_back<wire::CollectiveMessage>(packet);
  CHECK(call.source == 3);
  CHECK(describe(call.signature, call.text) == "all_reduce(3 x uint8, sum, label \"loss\")");
  CHECK(body.payload[2] == std::byte{3});
  CHECK((body.payload.data() - packet.data()) % 8 == 0);
}

TEST_CASE("a text is cut to its limit, and no envelope is larger than a packet has room for") {
  const std::string text(2 * wire::max_text_bytes, 'a');
  const Packet verdict = packet_of(wire::Verdict{.notice = {.failure = {Errc::timeout, text}}});
  CHECK(read_back<wire::Verdict>(verdict).notice.failure.text.size() == wire::max_text_bytes);
  CHECK(verdict.size() <= wire::max_overhead_bytes);
  CHECK(packet_of(wire::QuestionAboutCollective{.call = {.text = text}}).size() <= wire::max_overhead_bytes);
  const wire::CollectiveMessage message{.call = {.text = text}, .body = {.offer = Offer::host}};
  CHECK(packet_of(message).size() <= wire::max_overhead_bytes);
}

TEST_CASE("an envelope that is cut short, or claims more than it has, is refused") {
  Packet packet = sample_packet();
  for (std::size_t size = 0; size < packet.size(); ++size) CHECK(!parses(std::span(packet).first(size)));

  constexpr std::array payload{std::byte{1}, std::byte{2}, std::byte{3}};
  constexpr std::size_t place_of_length = 2 + sizeof(wire::Fill::id);
  packet = packet_of(wire::Fill{.payload = payload});
  for (const std::uint32_t claimed : {3U, 9U, ~0U, ~6U}) {
    std::memcpy(&packet[place_of_length], &claimed, sizeof claimed);
    CHECK(parses(packet) == (claimed == 3));
  }
}

TEST_CASE("an envelope with a field out of range is refused") {
  for (const std::size_t place : {0, 1}) {
    Packet packet = sample_packet();
    packet[place] = std::byte{200};
    CHECK(!parses(packet));
  }
  using Message = wire::CollectiveMessage;
  CHECK(!parses(sample_packet([](Message& m) { m.body.offer = static_cast<Offer>(15); })));
  CHECK(!parses(sample_packet([](Message& m) { m.body.credit = 2; })));
  CHECK(!parses(sample_packet([](Message& m) { m.body.credit = 1 << 20; })));
  CHECK(!parses(sample_packet([](Message& m) { m.call.signature.kind = Kind::send; })));
  CHECK(!parses(sample_packet([](Message& m) { m.call.signature.kind = static_cast<Kind>(99); })));
  CHECK(!parses(sample_packet([](Message& m) { m.call.signature.type = static_cast<Type>(99); })));
  CHECK(!parses(sample_packet([](Message& m) { m.call.signature.op = static_cast<Op>(99); })));
  CHECK(!parses(sample_packet([](Message& m) { m.call.signature.label_bytes = 5; })));
  CHECK(!parses(packet_of(wire::Message{.address = {.type = static_cast<Type>(15)}})));
  CHECK(!parses(packet_of(wire::Ready{.offer = Offer::eager})));
  CHECK(!parses(packet_of(wire::Refuse{.failure = {static_cast<Errc>(15)}})));
  CHECK(!parses(packet_of(wire::Answer{.standing = static_cast<Standing>(15)})));
}
