#include "progress/transport/tcp/frames.hpp"

#include <sys/socket.h>

#include <deque>
#include <random>

#include "progress/base/descriptor.hpp"
#include "support/catch.hpp"

using namespace towline;

namespace {

struct SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    from = Descriptor(ends[0]);
    to = Descriptor(ends[1]);
    const int least = 1;
    REQUIRE(setsockopt(from.get(), SOL_SOCKET, SO_SNDBUF, &least, sizeof least) == 0);
  }

  Descriptor from;
  Descriptor to;
};

}  // namespace

TEST_CASE("frames arrive whole and in order, however short the reads and writes are") {
  using Stage = tcp::FrameReader::Frame::Stage;
  const bool chunks = GENERATE(true, false);
  std::mt19937 random(5);
  std::deque<std::vector<std::byte>> bodies;
  tcp::FrameWriter writer;
  for (int index = 0; index < 200; ++index) {
    std::vector<std::byte>& body = bodies.emplace_back(chunks ? random() % 3 * (random() % 5000) : random() % 33 * 8);
    for (std::byte& byte : body) byte = static_cast<std::byte>(random());
    writer.push(chunks ? static_cast<tcp::FrameKind>(index) : tcp::FrameKind::packet, body);
  }

  // The first socket is often full, and the second gets a few bytes at a time.
  const SocketPair first;
  const SocketPair second;
  tcp::FrameReader reader(256);
  std::vector<Completion*> done;
  std::vector<std::byte> landed;
  for (std::size_t arrived = 0; arrived < bodies.size();) {
    writer.flush(first.from.get(), done);
    std::array<std::byte, 700> piece{};
    const ssize_t bytes = recv(first.to.get(), piece.data(), 1 + random() % (random() % 2 == 0 ? 9 : piece.size()), 0);
    if (bytes > 0) REQUIRE(send(second.from.get(), piece.data(), bytes, 0) == bytes);
    while (reader.fill(second.to.get()).any) {
      while (const auto frame = reader.next()) {
        REQUIRE(frame->stage != Stage::malformed);
        if (frame->stage == Stage::chunk_begins) {
          REQUIRE(static_cast<std::size_t>(frame->header.kind) == arrived);
          landed.assign(frame->header.bytes, {});
          reader.land_in(landed.data());
          continue;
        }
        if (frame->stage == Stage::whole) landed.assign(frame->body.begin(), frame->body.end());
        REQUIRE((landed == bodies.at(arrived++)));
      }
    }
  }
  REQUIRE(writer.empty());
}

TEST_CASE("a frame that is longer than its reader's limit is malformed") {
  const SocketPair sockets;
  const tcp::FrameHeader header{.bytes = 264, .kind = tcp::FrameKind::packet};
  REQUIRE(send(sockets.from.get(), &header, sizeof header, 0) == sizeof header);
  tcp::FrameReader reader(256);
  REQUIRE(reader.fill(sockets.to.get()).any);
  REQUIRE(reader.next().value().stage == tcp::FrameReader::Frame::Stage::malformed);
}
