#pragma once

#include <deque>
#include <variant>
#include <vector>

#include "progress/engine.hpp"
#include "progress/request/inbox.hpp"
#include "support/catch.hpp"

namespace towline {

using AnyEnvelope = boost::mp11::mp_rename<wire::Envelopes, std::variant>;

/// A transport that keeps what it is given, for a test to read and to complete.
struct RecordingTransport final : Transport {
  struct Sent {
    int peer;
    std::vector<std::byte> bytes;
    Completion* completion;
  };

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override {
    packets.push_back({peer, {packet.begin() + prefix_bytes, packet.end()}, &completion});
  }
  void send_chunk(int peer, int /*tag*/, std::span<const std::byte> chunk, Completion& completion) override {
    chunks.push_back({peer, {chunk.begin(), chunk.end()}, &completion});
  }
  void receive_chunk(int /*peer*/, int /*tag*/, std::span<std::byte> /*chunk*/, Completion& /*completion*/) override {
    FAIL("a chunk was pulled");
  }
  void disconnect(int peer) override { disconnected.push_back(peer); }
  [[nodiscard]] bool over_tcp(int /*peer*/) const override { return false; }
  bool poll(const Listener& listener) override {
    if (incoming.empty()) return false;
    listener.on_packet(1, std::exchange(incoming, {}));
    return true;
  }
  void hear(const auto& envelope) {
    incoming.resize(wire::write(envelope, nullptr));
    wire::write(envelope, incoming.data());
  }
  void complete_packets() {
    for (; completed < packets.size(); ++completed) packets[completed].completion->completed(0);
  }

  std::size_t completed = 0;
  std::vector<std::byte> incoming;  ///< The next packet from rank 1.
  std::vector<Sent> packets;
  std::vector<Sent> chunks;
  std::vector<int> disconnected;
};

/// The lowest parts of rank 0 of 2, on which a test builds the part that it is about. There is no engine.
struct Parts {
  explicit Parts(const Config& config = {}) : context{config, 0, 2, log} {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() {
    for (const detail::Reference& future : futures) {
      auto& request = static_cast<Request&>(*future.operator->());
      if (request.state() != RequestState::done) request.release();
    }
  }

  /// A request for or from rank 1, as its submitter leaves it.
  Request& make(Kind kind, int tag = 0) {
    Request* request = Request::make(kind);
    futures.emplace_back(request);
    request->signature = {.rank = 1, .tag = tag, .kind = kind};
    request->channel = &world;
    request->inbox = &inbox;
    return *request;
  }
  Request& admit(Kind kind, int tag = 0) {
    Request& request = make(kind, tag);
    REQUIRE(lifecycle.admit(request));
    return request;
  }
  MessageRequest& admit_message(Kind kind, int tag = 0) { return *admit(kind, tag).as_message(); }
  /// Flushes the outbox, and gives every envelope that has left so far.
  std::vector<AnyEnvelope> sent() {
    outbox.flush();
    std::vector<AnyEnvelope> envelopes;
    for (const auto& packet : transport.packets) {
      for (std::span<const std::byte> rest = packet.bytes; !rest.empty();)
        REQUIRE(wire::read(rest, [&](const auto& envelope, bool /*counted*/) { envelopes.emplace_back(envelope); }));
    }
    return envelopes;
  }
  /// The last envelope of this type that has left.
  template <class Envelope>
  Envelope last_sent() {
    std::vector<AnyEnvelope> envelopes = sent();
    std::erase_if(envelopes, [](const AnyEnvelope& each) { return !std::holds_alternative<Envelope>(each); });
    REQUIRE(!envelopes.empty());
    return std::get<Envelope>(envelopes.back());
  }

  Log log{0, LogLevel::off};
  Context context;
  RecordingTransport transport;
  shm::Slots slots{{}, 8};
  Network network{transport, slots};
  Peers peers{context};
  Outbox outbox{context, transport, peers};
  Inbox inbox{8};
  Channel world{0, "world", std::make_shared<std::vector<int>>(std::vector{0, 1}), 0};
  ClosedChannels closed;
  Channels channels{closed};
  Lifecycle lifecycle{context, channels};
  Foundation foundation{context, peers, outbox, channels, lifecycle};
  std::deque<detail::Reference> futures;
};

}  // namespace towline
