#include <random>

#include "engine/parts.hpp"
#include "progress/engine.hpp"

using namespace towline;

TEST_CASE("a request waits for exactly the last pending collective that it conflicts with") {
  std::mt19937 random(5);
  for (const std::size_t room : {40, 400, 40'000}) {
    Parts parts;
    Credit credit(parts.context, parts.outbox);
    HeldMessages held(parts.context, credit);
    Sender sender(parts.context, parts.transport, parts.outbox, credit, parts.lifecycle);
    Chunks chunks(parts.context, parts.transport, parts.peers, parts.outbox, held, parts.lifecycle);
    Receiver receiver(parts.context, parts.transport, parts.outbox, held, chunks, parts.lifecycle);
    Collectives collectives(parts.context, parts.transport, parts.peers, parts.channels, parts.lifecycle, held, sender,
                            receiver);
    Overlaps overlaps(collectives);
    ChannelState& channel = parts.channels.bind(parts.world);
    std::vector<std::byte> memory(room + 12);
    std::deque<Request*> pending;
    int waits = 0;
    const auto end = [&](Request& request) {
      collectives.retire(request);
      overlaps.remove(request);
      --channel.live_collectives;
    };

    for (int step = 0; step < 3000; ++step) {
      Request& request =
          parts.make(std::array{Kind::all_gather, Kind::all_gather, Kind::send, Kind::recv}[random() % 4]);
      if (request.kind() != Kind::recv) request.in = {&memory[random() % room]}, request.in_bytes = random() % 12;
      if (request.kind() != Kind::send) request.out = {&memory[random() % room]}, request.out_bytes = random() % 12;
      const auto share = [](Memory a, std::size_t a_bytes, Memory b, std::size_t b_bytes) {
        return std::max(a.pointer, b.pointer) < std::min(a.pointer + a_bytes, b.pointer + b_bytes);
      };
      Request* expected = nullptr;
      for (Request* other : pending) {
        if (share(request.out, request.out_bytes, other->out, other->out_bytes) ||
            share(request.out, request.out_bytes, other->in, other->in_bytes) ||
            share(request.in, request.in_bytes, other->out, other->out_bytes)) {
          expected = other;
        }
      }
      REQUIRE(overlaps.admit(channel, request) == expected);
      waits += expected != nullptr ? 1 : 0;
      if (!is_collective(request.kind())) continue;
      REQUIRE(parts.lifecycle.admit(request));
      collectives.admit(request);
      pending.push_back(&request);
      for (; !pending.empty() && random() % 100 < (step / 500 % 2 == 0 ? 40 : 60); pending.pop_front())
        end(*pending.front());
    }
    for (Request* request : pending) end(*request);
    CHECK(waits > 0);
    CHECK(!channel.index);
  }
}

TEST_CASE("a collective waits for each earlier message that it conflicts with, and for no other") {
  std::mt19937 random(6);
  std::vector<std::byte> memory(5000);
  int waits = 0;
  for (int round = 0; round < 200; ++round) {
    Parts parts({.credit_bytes = 0});
    Engine engine(parts.context, parts.transport, parts.closed);
    const auto submit = [&](Kind kind) -> Request& {
      Request& request = parts.make(kind);
      const Memory start{&memory[random() % 4000]};
      const std::size_t bytes = random() % (1U << (random() % 10));
      (kind == Kind::send ? request.in : request.out) = start;
      (kind == Kind::send ? request.in_bytes : request.out_bytes) = bytes;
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

    for (; collective.behind != nullptr; ++waits) {
      Request& message = *collective.behind;
      REQUIRE(std::erase(messages, &message) == 1);
      message.urge(Urgency::unwound);
      engine.notice(message);
      engine.turn();
      parts.transport.hear({{.verb = Verb::recalled, .detail = 1, .bytes = message.serial}});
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
      request.out = {data.data()};
      request.out_bytes = data.size();
      const bool reads = kind == (root == 0 ? Kind::broadcast : Kind::reduce);
      CHECK(footprint_of(request).conflicts(footprint_of(request)) != reads);
    }
  }
}
