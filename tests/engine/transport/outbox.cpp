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

TEST_CASE("a peer hears of each loss before whatever is posted after it") {
  Parts parts;
  Context context{Config(), 0, 3, parts.log};
  Peers peers(context);
  Outbox outbox(context, parts.transport, peers);
  outbox.post(1, wire::Count{});
  peers.presence[2] = Presence::lost;
  peers.lost.emplace(2, "the evidence");
  outbox.post(1, wire::Count{});
  outbox.post(1, wire::Count{});
  outbox.flush();

  const std::vector<AnyEnvelope> sent = parts.sent();
  REQUIRE(sent.size() == 4);
  CHECK(std::holds_alternative<wire::Count>(sent[0]));
  CHECK(std::get<wire::Lost>(sent[1]).world_rank == 2);
  CHECK(std::holds_alternative<wire::Count>(sent[2]));
  CHECK(std::holds_alternative<wire::Count>(sent[3]));
}
