#include "progress/transfer/sender.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a sender answers every pull, and keeps its transfer open until the transport lets go") {
  Parts parts({.eager_bytes = 8});
  Credit credit(parts.context, parts.outbox);
  Sender sender(parts.foundation, parts.transport, parts.slots, credit);
  std::vector data(32, std::byte{7});
  MessageRequest& send = parts.admit_message(Kind::send);
  send.transfer.peer = 1;
  send.transfer.from = {data.data()};
  send.transfer.bytes = data.size();
  sender.start(send.transfer);
  const wire::Body offer = parts.last_sent<wire::Message>().body;
  REQUIRE(offer.offer == Offer::host);

  sender.handle(1, wire::Pull{.id = offer.id, .bytes = 16, .tag = 0});
  sender.stop(send.transfer);
  sender.handle(1, wire::Pull{.id = offer.id, .offset = 16, .bytes = 16, .tag = 1});
  REQUIRE(parts.transport.chunks.size() == 2);
  CHECK(parts.transport.chunks[0].bytes == std::vector(16, std::byte{7}));
  CHECK(parts.transport.chunks[1].bytes.empty());

  CHECK(send.buffer_users == 1);
  for (const auto& chunk : parts.transport.chunks) chunk.completion->completed(0);
  CHECK(send.buffer_users == 0);
  CHECK(sender.idle());
}
