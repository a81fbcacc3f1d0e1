#include <map>
#include <set>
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

  explicit Host(int ranks, std::size_t ring_bytes = 256) : doorbells(ranks), remotes(ranks) {
    node.layout = {.ranks = ranks,
                   .ring_bytes = ring_bytes,
                   .spare_bytes = 64,
                   .slot_bytes = 512,
                   .slots_per_peer = 2,
                   .slots = 2,
                   .gpu_slot_bytes = 1024};
    node.all_mapped = true;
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

int tag_at(int home, int number) { return home << 16 | number; }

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
    right += std::ranges::equal(packet.subspan(sizeof(int)), pattern(length(round), peer)) ? 1 : 0;
    int tag = 0;
    std::memcpy(&tag, packet.data(), sizeof tag);
    transport.send_chunk(peer, tag, pattern(64, round + rank), sent);
  };
  while (open > 0) {
    for (int peer = 0; peer < ranks; ++peer) {
      while (pulled[peer] < rounds && transport.slots().has_slot_for(peer, SlotKind::host)) {
        const int round = pulled[peer]++;
        const shm::Slot slot = transport.slots().take(peer, SlotKind::host);
        landings.emplace_back().action = [&, named = slot, round, peer](std::size_t bytes) {
          const shm::Slot slot = transport.slots().landed(named);
          right += std::ranges::equal(slot.bytes.first(bytes), pattern(64, round + peer)) ? 1 : 0;
          transport.slots().give_back(peer, slot.tag);
          --open;
        };
        transport.receive_chunk(peer, slot.tag, slot.bytes, landings.back());
        Bytes& packet = packets.emplace_back(pattern(length(round), rank));
        packet.insert(packet.begin(), Transport::prefix_bytes + sizeof(int), {});
        std::memcpy(&packet[Transport::prefix_bytes], &slot.tag, sizeof(int));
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

TEST_CASE("threads trade packets, chunks and slots through full rings, and none sleeps through its news") {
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

namespace {

/// Rank `to` pulls `data` from rank `from`. Returns the slot that it named, and the one in which the data came.
std::pair<shm::Slot, shm::Slot> move_chunk(Host& host, int from, int to, std::span<const std::byte> data,
                                           shm::Piece kept = {}) {
  Calls calls;
  shm::Slots& slots = host.transports[to].slots();
  const shm::Slot named = slots.take(from, SlotKind::host);
  host.transports[to].receive_chunk(from, named.tag, named.bytes, calls);
  host.transports[from].send_chunk(to, named.tag, data, calls);
  for (const int rank : {from, to}) REQUIRE(host.transports[rank].poll(ignore_packet));
  const shm::Slot filled = slots.landed(named);
  CHECK(std::ranges::equal(filled.bytes.first(data.size()), data));
  slots.give_back(from, filled.tag, kept);
  return {named, filled};
}

}  // namespace

TEST_CASE("the rank that has read a slot is the next to write it, and no two ranks ever have the same one") {
  Host host(3);
  const int first = move_chunk(host, 0, 1, pattern(100, 0)).second.tag;
  for (int hop = 1; hop < 10; ++hop)
    CHECK(move_chunk(host, hop % 3, (hop + 1) % 3, pattern(100, hop)).second.tag == first);

  std::set<std::byte*> all;
  for (shm::ShmTransport& transport : host.transports) {
    for (int count = 0; count < 2; ++count) all.insert(transport.slots().take(0, SlotKind::host).bytes.data());
  }
  CHECK(all.size() == 6);
}

TEST_CASE("a piece is sent on from the slot that has a copy of it, but only in the round that it was kept for") {
  Host host(2);
  const Bytes data = pattern(100, 1);
  const shm::Piece piece{.request = 7, .round = 2, .start = data.data(), .bytes = data.size()};
  const shm::Slot brought = move_chunk(host, 0, 1, data, piece).second;
  const shm::Slots& slots = host.transports[1].slots();
  CHECK(slots.source_of({.request = 7, .round = 3, .start = data.data(), .bytes = data.size()}) == data.data());
  CHECK(slots.source_of({.request = 8, .round = 2, .start = data.data(), .bytes = data.size()}) == data.data());
  REQUIRE(slots.source_of(piece) == brought.bytes.data());
  CHECK(move_chunk(host, 1, 0, brought.bytes.first(data.size())).second.tag == brought.tag);
  CHECK(slots.source_of(piece) == data.data());
}

TEST_CASE("a slot that was pulled from a lost peer is never used again, even if the peer wakes and trades it") {
  Host host(3);
  move_chunk(host, 2, 1, pattern(100, 0));
  Calls calls;
  shm::ShmTransport& own = host.transports[0];
  const shm::Slot named = own.slots().take(1, SlotKind::host);
  own.receive_chunk(1, named.tag, named.bytes, calls);
  own.disconnect(1);
  host.transports[1].send_chunk(0, named.tag, pattern(100, 1), calls);
  REQUIRE(own.poll(ignore_packet));
  own.slots().give_back(1, own.slots().landed(named).tag);

  CHECK(own.slots().take(2, SlotKind::host).tag != named.tag);
  CHECK_FALSE(own.slots().has_slot_for(2, SlotKind::host));
}

TEST_CASE("a dead peer's slots are taken back, but not one that it has traded and passed on") {
  Host host(3);
  if (GENERATE(true, false)) move_chunk(host, 2, 1, pattern(100, 0));  // Rank 1 then has a slot to trade.
  Calls calls;
  shm::ShmTransport& own = host.transports[0];
  const shm::Slot named = own.slots().take(1, SlotKind::host);
  own.receive_chunk(1, named.tag, named.bytes, calls);
  host.transports[1].send_chunk(0, named.tag, pattern(100, 1), calls);
  move_chunk(host, 1, 2, pattern(100, 2));
  move_chunk(host, 2, 1, pattern(100, 3));
  own.disconnect(1);
  REQUIRE(own.poll(ignore_packet));
  own.slots().reclaim(1);
  own.slots().give_back(1, own.slots().landed(named).tag);

  std::set<std::byte*> all;
  for (shm::ShmTransport& transport : host.transports) {
    for (int count = 0; count < 2; ++count) {
      REQUIRE(transport.slots().has_slot_for(2, SlotKind::host));
      all.insert(transport.slots().take(2, SlotKind::host).bytes.data());
    }
  }
  CHECK(all.size() == 6);
}

TEST_CASE("a peer that keeps writing cannot keep a poll from ending") {
  Host host(2, 4096);
  Calls calls;
  Bytes packet(Transport::prefix_bytes + 8);
  int heard = 0;
  const auto send_another = [&](int /*peer*/, std::span<const std::byte> /*packet*/) {
    ++heard;
    host.transports[1].send_packet(0, packet, calls);
  };
  host.transports[1].send_packet(0, packet, calls);
  host.transports[0].poll({.on_packet = send_another});
  CHECK(heard > 0);
  CHECK(heard <= 4);
}

TEST_CASE("a writer asks for room again if the reader's answer comes after that room was used up") {
  Host host(2);
  Calls calls;
  Bytes packet(Transport::prefix_bytes + 8);
  shm::ShmTransport& writer = host.transports[1];
  for (int count = 0; count < 20; ++count) writer.send_packet(0, packet, calls);
  writer.poll({});
  REQUIRE_FALSE(writer.has_news());

  std::atomic<std::uint32_t>& wants_room = host.node.layout.ring(host.segments[0].data(), 1).state->wants_room;
  REQUIRE(wants_room.exchange(0) == 1);
  CHECK(writer.has_news());
  writer.poll({});
  CHECK(wants_room == 1);
  CHECK_FALSE(writer.has_news());
}

TEST_CASE("cold slots are streamed to while that is clearly faster, and one slow copy changes nothing") {
  shm::ColdCopier copier;
  const auto streamed_of_640 = [&](double plain_cost, double streaming_cost) {
    int streamed = 0;
    for (int copy = 0; copy < 640; ++copy) {
      const bool streams = copier.streams_next();
      copier.note(streams, streams ? streaming_cost : plain_cost);
      if (streams) ++streamed;
    }
    return streamed;
  };
  CHECK(streamed_of_640(1, 1) == 10);
  CHECK(streamed_of_640(3, 1) > 600);
  CHECK(streamed_of_640(1, 1) < 15);
  copier.note(false, 1000);
  CHECK(streamed_of_640(1, 1) == 10);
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
  CHECK(own.slots().gpu_slot_at(1, tag_at(1, host.node.layout.spare_of(2, SlotKind::gpu))).empty());
  CHECK(own.slots().gpu_slot_at(1, tag_at(1, host.node.layout.slot_count())).empty());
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
  using Kind = shm::Record::Kind;
  std::uint64_t position = 0;
  const auto forge = [&](shm::Record record, std::array<std::int32_t, 3> body = {}) {
    const shm::Ring ring = host.ring(1, 0);
    std::memcpy(ring.from(position).data() + sizeof record, &body, sizeof body);
    ring.head_at(position + 64).store(0);
    ring.head_at(position).store(std::bit_cast<std::uint64_t>(record));
    position += 64;
    own.poll({.on_packet = [](int, std::span<const std::byte>) { FAIL("a forged packet came"); }});
    return noticed();
  };
  const auto forge_chunk = [&](int named, int filled, int bytes) {
    return forge({Kind::chunk, 12}, {named, filled, bytes});
  };
  const int spare = host.node.layout.spare_of(1, SlotKind::host);

  SECTION("a record longer than the ring") { CHECK(forge({Kind::packet, 249})); }
  SECTION("a record of no kind") { CHECK(forge({static_cast<Kind>(9), 0})); }
  SECTION("a chunk's record of another size") { CHECK(forge({Kind::chunk, 8}, {of_one.tag, of_one.tag, 8})); }
  SECTION("a slot that does not exist") { CHECK(forge_chunk(1000, 1000, 8)); }
  SECTION("a slot that is free") { CHECK(forge_chunk(spare, spare, 8)); }
  SECTION("another peer's slot") { CHECK(forge_chunk(of_two.tag, of_two.tag, 8)); }
  SECTION("more than was pulled") { CHECK(forge_chunk(of_one.tag, of_one.tag, 16)); }
  SECTION("a trade for a slot in no segment") { CHECK(forge_chunk(of_one.tag, tag_at(3, 0), 8)); }
  SECTION("a trade for a spare slot") { CHECK(forge_chunk(of_one.tag, tag_at(1, spare), 8)); }
  SECTION("a trade for a negative slot") { CHECK(forge_chunk(of_one.tag, -1, 8)); }
  SECTION("a packet with no end") {
    for (int line = 1; line <= 18; ++line) CHECK(forge({Kind::part_of_packet, 56}) == (line == 18));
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
  SECTION("a pull for another rank's spare slot") {
    CHECK(answer(tag_at(1, host.node.layout.spare_of(2, SlotKind::host)), 8));
  }
  SECTION("a pull for a negative slot") { CHECK(answer(-1, 8)); }
  SECTION("a pull for more than its slot holds") { CHECK(answer(tag_at(1, 0), 513)); }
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
