// Gives libFuzzer's bytes to all that reads from a joined world's sockets: the address, the hello and the frames.

#include <sys/un.h>

#include <cstdlib>

#include <towline/error.hpp>

#include "progress/transport/tcp/acceptor.hpp"
#include "progress/transport/tcp/address.hpp"
#include "progress/transport/tcp/frames.hpp"

namespace {

using namespace towline;
using Bytes = std::span<const std::byte>;

void insist(bool condition) {
  if (!condition) std::abort();
}

void read_address(Bytes bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  try {
    insist(text.find(tcp::Address::parse(text).line()) != std::string_view::npos);
  } catch (const Error& refusal) {
    insist(refusal.code() == Errc::invalid_argument || refusal.code() == Errc::mismatch);
  }
}

void read_frames(int socket, tcp::FrameReader& reader, std::vector<std::byte>& landing) {
  using Stage = tcp::FrameReader::Frame::Stage;
  while (reader.fill(socket).any) {
    while (const auto frame = reader.next()) {
      if (frame->stage == Stage::malformed || frame->header.bytes > 4096) return reader.reset();
      if (frame->stage == Stage::whole) {
        insist(frame->body.empty() || reinterpret_cast<std::uintptr_t>(frame->body.data()) % 8 == 0);
        landing.assign(frame->body.begin(), frame->body.end());
      } else if (frame->stage == Stage::chunk_begins) {
        landing = std::vector<std::byte>(frame->header.bytes);
        reader.land_in(landing.data());
      }
    }
  }
}

/// The secret is all zeros, so that the fuzzer gets past it. The kernel names the listener.
void connect_and_send(Bytes bytes, std::size_t piece_bytes) {
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  auto* generic = reinterpret_cast<sockaddr*>(&name);
  socklen_t length = sizeof name;
  insist(bind(listener.get(), generic, sizeof name.sun_family) == 0 && listen(listener.get(), 1) == 0);
  const Descriptor client(socket(AF_UNIX, SOCK_STREAM, 0));
  insist(getsockname(listener.get(), generic, &length) == 0 && connect(client.get(), generic, length) == 0);

  tcp::Acceptor acceptor(std::move(listener), Secret());
  std::vector<tcp::Acceptor::Arrival> arrivals;
  tcp::FrameReader reader(64);
  std::vector<std::byte> landing;
  for (std::size_t sent = 0; sent < bytes.size(); sent += piece_bytes) {
    std::ignore = send(client.get(), &bytes[sent], std::min(piece_bytes, bytes.size() - sent), MSG_NOSIGNAL);
    acceptor.poll(arrivals);
    if (!arrivals.empty()) read_frames(arrivals[0].socket.get(), reader, landing);
  }
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  const bool proved = bytes.size() >= sizeof(tcp::Hello) && std::ranges::all_of(bytes.first(sizeof(Secret)), is_zero);
  insist(arrivals.size() == (proved ? 1 : 0));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const Bytes bytes = std::as_bytes(std::span(data, size));
  read_address(bytes);
  connect_and_send(bytes.subspan(1), 7 + data[0]);
  return 0;
}
