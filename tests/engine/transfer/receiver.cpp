#include "progress/transfer/receiver.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a receiver fetches a window at a time, and its channels take turns") {
  Parts parts({.chunk_bytes = 2000});
  Credit credit(parts.context, parts.outbox);
  HeldMessages held(parts.context, credit);
  Chunks chunks(parts.foundation, parts.transport, parts.slots, held);
  Receiver receiver(parts.foundation, held, chunks);
  Channel other(1, "other", parts.world.members, 0);
  std::vector<std::byte> data(1000);
  constexpr std::uint64_t count = 50;
  for (std::uint64_t id = 0; id < count; ++id) {
    MessageRequest& receive = *parts.make(Kind::recv).as_message();
    if (id == count - 1) receive.channel = &other;
    parts.lifecycle.admit(receive);
    parts.lifecycle.match(receive);
    receive.transfer.to = {data.data()};
    receive.transfer.bytes = data.size();
    parts.lifecycle.open(receive.transfer);
    receiver.start(receive.transfer, 1, {.offer = Offer::host, .bytes = data.size(), .id = id}, {});
  }

  const std::vector<std::byte> payload(1000);
  for (std::size_t filled = 0, retired = 0; filled < count; ++filled) {
    const std::vector<AnyEnvelope> fetches = parts.sent();
    REQUIRE(fetches.size() == std::min<std::size_t>(filled + 2, count));
    if (filled == 1) CHECK(std::get<wire::Pull>(fetches.back()).id == count - 1);
    const auto& pull = std::get<wire::Pull>(fetches[filled]);
    CHECK(!pull.tag);
    receiver.handle(1, wire::Fill{pull.id, payload});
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
    HeldMessage& message = held.hold(1, {.credit = 257, .bytes = 1, .payload = {&payload, 1}}, {});
    if (early) held.repay_early(message);
    held.drop(message);

    const std::vector<AnyEnvelope> sent = parts.sent();
    REQUIRE(sent.size() == 1);
    CHECK(std::get<wire::Repayment>(sent[0]).bytes == 257);
    CHECK(parts.context.counters.bytes_held == 0);
    CHECK(held.count() == 0);
  }
}
