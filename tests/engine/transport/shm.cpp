#include <map>
#include <thread>

#include "engine/parts.hpp"
#include "engine/transport/heap_segment.hpp"
#include "progress/transport/shm/shm_transport.hpp"
#include "support/pattern.hpp"

namespace towline {
namespace {

/// The ranks of one node, in this process.
struct Host {
  static constexpr std::size_t largest_packet = 1000;

  explicit Host(int ranks) : doorbells(ranks), remotes(ranks) {
    node.layout = {.ranks = ranks,
                   .ring_bytes = 256,
                   .spare_bytes = 64,
                   .slot_bytes = 512,
                   .slots_per_peer = 2,
                   .slots = 2,
                   .gpu_slot_bytes = 1024};
    for (int rank = 0; rank < ranks; ++rank)
      node.members.push_back({rank, false, segments.emplace_back(node.layout).data(), &doorbells[rank]});
    for (; node.own < ranks; ++node.own) {
      Context& context = *contexts.emplace_back(new Context{Config(), node.own, ranks, log});
      transports.emplace_back(context, remotes[node.own], node, largest_packet);
    }
  }

  shm::Ring ring(int from, int to) { return node.layout.ring(segments[to].data(), from); }

  Log log{0, LogLevel::off};
  std::vector<std::unique_ptr<Context>> contexts;
  shm::Node node;
  std::deque<HeapSegment> segments;
  std::deque<Doorbell> doorbells;
  std::deque<RecordingTransport> remotes;
  std::deque<shm::ShmTransport> transports;
};

struct Calls final : Completion {
  void completed(std::size_t bytes) override { action(bytes); }
  std::function<void(std::size_t)> action = [](std::size_t) {};
};

const Transport::Listener ignore_packet{.on_packet = [](int, std::span<const std::byte>) {}};

/// Pulls chunks from every rank, and answers their pulls. A pull is a packet of any length that names a slot. It sleeps
/// with no timer, so a lost ring of the doorbell hangs it. Returns how many chunks and packets came right.
int trade_chunks(Host& host, int rank, int rounds) {
  shm::ShmTransport& transport = host.transports[rank];
  const int ranks = host.node.layout.ranks;
  std::vector<int> pulled(ranks), answered(ranks);
  std::deque<Bytes> packets;
  std::deque<Calls> landings;
  int right = 0;
  int open = 3 * rounds * ranks;
  Calls sent;
  sent.action = [&](std::size_t) { --open; };
  const auto length = [](int round) { return static_cast<std::size_t>(1 + round * 37 % 900); };

  const auto answer = [&](int peer, std::span<const std::byte> packet) {
    const int round = answered[peer]++;
    right += std::ranges::equal(packet.subspan(1), pattern(length(round), peer)) ? 1 : 0;
    transport.send_chunk(peer, static_cast<int>(packet[0]), pattern(64, round + rank), sent);
  };
  while (open > 0) {
    for (int peer = 0; peer < ranks; ++peer) {
      while (pulled[peer] < rounds && transport.slots().has_slot_for(peer, SlotKind::host)) {
        const int round = pulled[peer]++;
        const shm::Slot slot = transport.slots().take(peer, SlotKind::host);
        landings.emplace_back().action = [&, slot, round, peer](std::size_t bytes) {
          right += std::ranges::equal(slot.bytes.first(bytes), pattern(64, round + peer)) ? 1 : 0;
          transport.slots().give_back(peer, slot.tag);
          --open;
        };
        transport.receive_chunk(peer, slot.tag, slot.bytes, landings.back());
        Bytes& packet = packets.emplace_back(pattern(length(round), rank));
        packet.insert(packet.begin(), Transport::prefix_bytes + 1, static_cast<std::byte>(slot.tag));
        transport.send_packet(peer, packet, sent);
      }
    }
    if (transport.poll({.on_packet = answer})) continue;
    const std::uint32_t marked = host.doorbells[rank].mark();
    if (!transport.has_news()) host.doorbells[rank].wait(marked, never);
  }
  return right;
}

}  // namespace

TEST_CASE("threads trade packets and chunks through full rings, and none sleeps through its news") {
  constexpr int ranks = 3;
  constexpr int rounds = 1500;
  Host host(ranks);
  std::array<int, ranks> right{};
  {
    std::array<std::jthread, ranks> threads;
    for (int rank = 0; rank < ranks; ++rank)
      threads.at(rank) = std::jthread([&, rank] { right.at(rank) = trade_chunks(host, rank, rounds); });
  }
  for (const int count : right) CHECK(count == 2 * rounds * ranks);
}

TEST_CASE("a peer that holds all the common slots and a full ring holds up no other") {
  Host host(3);
  shm::ShmTransport& own = host.transports[0];
  Calls calls;
  Bytes packet(Host::largest_packet);
  own.send_packet(1, packet, calls);
  while (own.slots().has_slot_for(1, SlotKind::host)) own.slots().take(1, SlotKind::host);
  CHECK_FALSE(own.poll(ignore_packet));

  REQUIRE(own.slots().has_slot_for(2, SlotKind::host));
  const shm::Slot slot = own.slots().take(2, SlotKind::host);
  CHECK_FALSE(own.slots().has_slot_for(2, SlotKind::host));
  own.receive_chunk(2, slot.tag, slot.bytes, calls);
  host.transports[2].send_chunk(0, slot.tag, pattern(slot.bytes.size(), 2), calls);
  CHECK(own.poll(ignore_packet));
  CHECK(std::ranges::equal(slot.bytes, pattern(64, 2)));
}

TEST_CASE("no two slots overlap, and a peer's slots for GPUs leave it those for the host") {
  Host host(3);
  shm::ShmTransport& own = host.transports[0];
  const std::span<std::byte> registered = host.node.layout.pool(host.segments[0].data(), SlotKind::gpu);
  std::map<std::byte*, std::byte*> ends;
  for (const SlotKind kind : {SlotKind::gpu, SlotKind::host}) {
    for (int peer = 0; peer < 3; ++peer) {
      REQUIRE(own.slots().has_slot_for(peer, kind));
      while (own.slots().has_slot_for(peer, kind)) {
        const shm::Slot slot = own.slots().take(peer, kind);
        ends[slot.bytes.data()] = slot.bytes.data() + slot.bytes.size();
        CHECK((slot.bytes.data() >= registered.data()) == (kind == SlotKind::gpu));
        const std::span<std::byte> seen = host.transports[peer].slots().gpu_slot_at(0, slot.tag);
        CHECK(seen.data() == (kind == SlotKind::gpu ? slot.bytes.data() : nullptr));
      }
    }
  }
  REQUIRE(ends.size() == 8);
  for (auto next = std::next(ends.begin()); next != ends.end(); ++next) CHECK(std::prev(next)->second <= next->first);
  CHECK(ends.rbegin()->second == host.segments[0].data() + host.node.layout.bytes());
  CHECK(own.slots().gpu_slot_at(1, host.node.layout.spare_of(2, SlotKind::gpu)).empty());
  CHECK(own.slots().gpu_slot_at(1, host.node.layout.tags()).empty());
}

TEST_CASE("what is read from a segment is checked before it is used") {
  Host host(3);
  shm::ShmTransport& own = host.transports[0];
  Calls sent, landed;
  landed.action = [](std::size_t) { FAIL("a forged chunk landed"); };
  const shm::Slot of_one = own.slots().take(1, SlotKind::host);
  const shm::Slot of_two = own.slots().take(2, SlotKind::host);
  own.receive_chunk(1, of_one.tag, of_one.bytes.first(8), landed);
  own.receive_chunk(2, of_two.tag, of_two.bytes, landed);
  const auto noticed = [&] { return host.contexts[0]->fatal_error.text.ends_with("has been overwritten"); };
  const auto forge = [&](shm::Record record, std::uint64_t written) {
    std::memcpy(&host.ring(1, 0).bytes[(written - 64) % 256], &record, sizeof record);
    host.ring(1, 0).state->written = written;
    shm::Layout::news(host.segments[0].data(), 0) = 2;
    own.poll({.on_packet = [](int, std::span<const std::byte>) { FAIL("a forged packet came"); }});
    return noticed();
  };

  SECTION("a position beyond the ring") { CHECK(forge({shm::Record::packet, 8}, 320)); }
  SECTION("a position within a line") { CHECK(forge({shm::Record::packet, 8}, 72)); }
  SECTION("a record longer than what was written") { CHECK(forge({shm::Record::packet, 57}, 64)); }
  SECTION("a record of no kind") { CHECK(forge({-3, 0}, 64)); }
  SECTION("a slot that does not exist") { CHECK(forge({1000, 8}, 64)); }
  SECTION("a slot that is free") { CHECK(forge({host.node.layout.spare_of(1, SlotKind::host), 8}, 64)); }
  SECTION("another peer's slot") { CHECK(forge({of_two.tag, 8}, 64)); }
  SECTION("more than was pulled") { CHECK(forge({of_one.tag, 16}, 64)); }
  SECTION("a packet with no end") {
    for (std::uint64_t line = 1; line <= 18; ++line)
      CHECK(forge({shm::Record::part_of_packet, 56}, 64 * line) == (line == 18));
  }
  SECTION("news from nobody") {
    shm::Layout::news(host.segments[0].data(), 0) = 8;
    own.poll(ignore_packet);
    CHECK(noticed());
  }
  SECTION("a reader ahead of its writer") {
    host.ring(0, 1).state->read = 6400;
    Bytes packet(Host::largest_packet);
    own.send_packet(1, packet, sent);
    CHECK(noticed());
  }
  const auto answer = [&](int slot, std::size_t bytes) {
    own.send_chunk(1, slot, Bytes(bytes), sent);
    return noticed();
  };
  SECTION("a pull for another rank's spare slot") { CHECK(answer(host.node.layout.spare_of(2, SlotKind::host), 8)); }
  SECTION("a pull for a negative slot") { CHECK(answer(-1, 8)); }
  SECTION("a pull for more than its slot holds") { CHECK(answer(0, 513)); }
}

TEST_CASE("a segment is as large as the manual says") {
  CHECK(shm::Layout::for_node(2, false).bytes() < (1 << 20) * 1.15);
  CHECK(shm::Layout::for_node(128, false).bytes() < (1 << 20) * 5.04);
  CHECK(shm::Layout::for_node(2, true).bytes() < (1 << 20) * 5.17);
  CHECK(shm::Layout::for_node(8, true).bytes() < (1 << 20) * 10.65);
  for (int ranks = 1; ranks <= 1024; ++ranks)
    CHECK(shm::Layout::for_node(ranks, false).bytes() <= (4U << 20) + ranks * (25U << 10));
}

}  // namespace towline
