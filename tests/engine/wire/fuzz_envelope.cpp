// A libFuzzer target: whatever the parser accepts lies inside the packet, and is written back as it was read.

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "progress/wire/envelope.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace towline;
  std::span<const std::byte> packet = std::as_bytes(std::span(data, size));
  std::vector<std::byte> written;
  const auto write_back = [&](const auto& envelope, bool counted) {
    written.assign(wire::write(envelope, nullptr), {});
    wire::write(envelope, written.data(), counted);
  };
  for (std::span<const std::byte> before = packet; wire::read(packet, write_back); before = packet) {
    // Only padding may differ, which is written as zeros.
    const auto is_kept = [](std::byte read, std::byte again) { return again == read || again == std::byte{0}; };
    if (!std::ranges::equal(before.first(before.size() - packet.size()), written, is_kept)) std::abort();
    const std::vector<std::byte> first = written;
    std::span<const std::byte> rest = first;
    if (!wire::read(rest, write_back) || !rest.empty() || written != first) std::abort();
  }
  return 0;
}
