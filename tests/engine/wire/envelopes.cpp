#include <algorithm>
#include <cstring>
#include <vector>

#include "progress/wire/envelope.hpp"
#include "support/catch.hpp"

using namespace towline;

namespace {

std::vector<std::byte> sample_packet(void (*alter)(Envelope&) = nullptr) {
  static constexpr std::array payload{std::byte{1}, std::byte{2}, std::byte{3}};
  Envelope envelope{.header = {.verb = Verb::eager, .collective = true, .source = 3, .channel = 9, .bytes = 3},
                    .signature = {.count = 3, .label_bytes = 4, .kind = Kind::all_reduce, .type = Type::uint8},
                    .text = "loss",
                    .payload = payload.data()};
  if (alter != nullptr) alter(envelope);
  std::vector<std::byte> packet(wire_bytes(envelope));
  write(envelope, packet.data());
  return packet;
}

bool parses(std::span<const std::byte> packet) {
  Envelope envelope;
  return parse(packet, envelope);
}

}  // namespace

TEST_CASE("an envelope is read as it was written") {
  const std::vector<std::byte> packet = sample_packet();
  std::span<const std::byte> rest = packet;
  Envelope envelope;
  REQUIRE(parse(rest, envelope));
  CHECK(rest.empty());
  CHECK(envelope.header.source == 3);
  CHECK(describe(envelope.signature, envelope.text) == "all_reduce(3 x uint8, sum, label \"loss\")");
  CHECK(envelope.payload[2] == std::byte{3});
}

TEST_CASE("an envelope that is cut short, or claims more than it has, is refused") {
  std::vector<std::byte> packet = sample_packet();
  for (std::size_t size = 0; size < packet.size(); ++size) CHECK(!parses(std::span(packet).first(size)));
  for (const std::uint64_t claimed : {std::uint64_t{9}, ~std::uint64_t{0}, ~std::uint64_t{6}}) {
    std::memcpy(&packet[offsetof(Header, bytes)], &claimed, sizeof claimed);
    CHECK(!parses(packet));
  }
}

TEST_CASE("an envelope with a field out of range is refused") {
  CHECK(!parses(sample_packet([](Envelope& e) { e.header.verb = static_cast<Verb>(200); })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.header.detail = 15; })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.header.type = 15; })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.signature.kind = Kind::send; })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.signature.kind = static_cast<Kind>(99); })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.signature.type = static_cast<Type>(99); })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.signature.op = static_cast<Op>(99); })));
  CHECK(!parses(sample_packet([](Envelope& e) { e.signature.label_bytes = 5; })));
}
