#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("envelopes that wait for one peer share a packet, in order") {
  Parts parts;
  for (std::uint64_t id = 0; id < 50; ++id) parts.outbox.post(1, wire::Pull{.id = id});
  const std::vector<AnyEnvelope> sent = parts.sent();
  REQUIRE(parts.transport.packets.size() == 1);
  REQUIRE(sent.size() == 50);
  for (std::uint64_t id = 0; id < 50; ++id) CHECK(std::get<wire::Pull>(sent[id]).id == id);

  CHECK(!parts.outbox.idle());
  parts.transport.packets[0].completion->completed(0);
  CHECK(parts.outbox.idle());
}
