#include "progress/transfer/receiver.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a receiver fetches a window at a time, and its channels take turns") {
  Parts parts({.chunk_bytes = 2000});
  Credit credit(parts.context, parts.outbox);
  HeldMessages held(parts.context, credit);
  Chunks chunks(parts.context, parts.transport, parts.peers, parts.outbox, held, parts.lifecycle);
  Receiver receiver(parts.context, parts.transport, parts.outbox, held, chunks, parts.lifecycle);
  Channel other(1, "other", parts.world.members, 0);
  std::vector<std::byte> data(1000);
  constexpr std::uint64_t count = 50;
  for (std::uint64_t id = 0; id < count; ++id) {
    Request& receive = parts.make(Kind::recv);
    if (id == count - 1) receive.channel = &other;
    parts.lifecycle.admit(receive);
    parts.lifecycle.match(receive);
    receive.transfer.to = {data.data()};
    receive.transfer.bytes = data.size();
    parts.lifecycle.open(receive.transfer);
    Envelope message{{.verb = Verb::rendezvous, .id = id, .bytes = data.size()}};
    message.header.detail = static_cast<std::uint8_t>(Offer::envelope_or_chunks);
    receiver.start(receive.transfer, 1, message);
  }

  const std::vector<std::byte> payload(1000);
  for (std::size_t filled = 0, retired = 0; filled < count; ++filled) {
    const std::vector<Envelope> fetches = parts.sent();
    REQUIRE(fetches.size() == std::min<std::size_t>(filled + 2, count));
    if (filled == 1) CHECK(fetches.back().header.id == count - 1);
    receiver.handle(
        1, {.header = {.verb = Verb::fill, .id = fetches[filled].header.id, .bytes = 1000}, .payload = payload.data()});
    for (; retired < parts.transport.packets.size(); ++retired)
      parts.transport.packets[retired].completion->completed(0);
  }
  CHECK(held.count() == 0);
}

TEST_CASE("a held message repays its credit once, whether or not that was repaid early") {
  for (const bool early : {false, true}) {
    Parts parts({.credit_bytes = 1024});
    Credit credit(parts.context, parts.outbox);
    HeldMessages held(parts.context, credit);
    const std::byte payload{7};
    const Envelope offer{.header = {.verb = Verb::eager, .bytes = 1}, .payload = &payload};
    HeldMessage& message = held.hold(1, offer);
    if (early) held.forgive(message);
    held.drop(message);

    const std::vector<Envelope> sent = parts.sent();
    REQUIRE(sent.size() == 1);
    CHECK(sent[0].header.bytes == Credit::cost_of(offer));
    CHECK(parts.context.counters.bytes_held == 0);
    CHECK(held.count() == 0);
  }
}
