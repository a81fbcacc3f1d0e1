#include <random>

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a request waits for exactly the last pending collective that it conflicts with") {
  std::mt19937 random(5);
  for (const std::size_t room : {40, 400, 40'000}) {
    Parts parts;
    Credit credit(parts.context, parts.outbox);
    HeldMessages held(parts.context, credit);
    Sender sender(parts.foundation, parts.transport, parts.slots, credit);
    Chunks chunks(parts.foundation, parts.transport, parts.slots, held);
    Receiver receiver(parts.foundation, held, chunks);
    Collectives collectives(parts.foundation, parts.slots, held, sender, receiver);
    Overlaps overlaps(collectives);
    ChannelState& channel = parts.channels.bind(parts.world);
    std::vector<std::byte> memory(room + 12);
    std::deque<Request*> pending;
    int waits = 0;
    const auto end = [&](Request& request) {
      collectives.retire(*request.as_running());
      overlaps.remove(request);
      --channel.collectives.live;
    };

    for (int step = 0; step < 3000; ++step) {
      Request& request =
          parts.make(std::array{Kind::all_gather, Kind::all_gather, Kind::send, Kind::recv}[random() % 4]);
      if (request.kind() != Kind::recv) request.in = {{&memory[random() % room]}, random() % 12};
      if (request.kind() != Kind::send) request.out = {{&memory[random() % room]}, random() % 12};
      const auto share = [](Region a, Region b) {
        return std::max(a.memory.pointer, b.memory.pointer) <
               std::min(a.memory.pointer + a.bytes, b.memory.pointer + b.bytes);
      };
      Request* expected = nullptr;
      for (Request* other : pending) {
        if (share(request.out, other->out) || share(request.out, other->in) || share(request.in, other->out)) {
          expected = other;
        }
      }
      REQUIRE(overlaps.admit(channel, request) == expected);
      waits += expected != nullptr ? 1 : 0;
      if (!is_collective(request.kind())) continue;
      REQUIRE(parts.lifecycle.admit(request));
      collectives.admit(static_cast<CollectiveRequest&>(request));
      pending.push_back(&request);
      for (; !pending.empty() && random() % 100 < (step / 500 % 2 == 0 ? 40 : 60); pending.pop_front())
        end(*pending.front());
    }
    for (Request* request : pending) end(*request);
    CHECK(waits > 0);
    CHECK(!channel.buffers.index);
  }
}

TEST_CASE("a collective waits for each earlier message that it conflicts with, and for no other") {
  std::mt19937 random(6);
  std::vector<std::byte> memory(5000);
  int waits = 0;
  for (int round = 0; round < 200; ++round) {
    Parts parts({.credit_bytes = 0});
    Engine engine(parts.context, parts.network, parts.closed);
    const auto submit = [&](Kind kind) -> Request& {
      Request& request = parts.make(kind);
      const Memory start{&memory[random() % 4000]};
      const std::size_t bytes = random() % (1U << (random() % 10));
      Region& buffer = kind == Kind::send ? request.in : request.out;
      buffer = {start, bytes};
      if (kind == Kind::broadcast) request.signature.rank = static_cast<int>(random() % 2);
      engine.admit(request);
      return request;
    };
    std::vector<Request*> messages;
    messages.reserve(40);
    for (int index = 0; index < 40; ++index) messages.push_back(&submit(index % 2 == 0 ? Kind::send : Kind::recv));
    Request& collective = submit(Kind::broadcast);
    const auto conflicts = [&](Request* message) { return footprint_of(*message).conflicts(footprint_of(collective)); };
    std::erase_if(messages, std::not_fn(conflicts));

    for (; collective.gating.behind != nullptr; ++waits) {
      Request& message = *collective.gating.behind;
      REQUIRE(std::erase(messages, &message) == 1);
      message.expedite(Urgency::unwound);
      engine.notice(message);
      engine.turn();
      if (message.kind() == Kind::send)
        parts.transport.hear(wire::RecallAnswer{parts.last_sent<wire::Recall>().query, true});
      parts.transport.complete_packets();
      engine.turn();
      REQUIRE(message.ready());
    }
    CHECK(messages.empty());
    engine.fail_everything({Errc::shutdown, "the end"});
  }
  CHECK(waits > 100);
}

TEST_CASE("a broadcast's root, and a reduction's other ranks, only read") {
  Parts parts;
  std::array<std::byte, 8> data{};
  for (const Kind kind : {Kind::broadcast, Kind::reduce, Kind::all_reduce}) {
    for (const int root : {0, 1}) {
      Request& request = parts.make(kind);
      request.signature.rank = root;
      request.out = {{data.data()}, data.size()};
      const bool reads = kind == (root == 0 ? Kind::broadcast : Kind::reduce);
      CHECK(footprint_of(request).conflicts(footprint_of(request)) != reads);
    }
  }
}
