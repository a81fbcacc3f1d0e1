#include "progress/transfer/staging.hpp"

#include <array>

#include "support/catch.hpp"

using namespace towline;

TEST_CASE("each peer that stalls leaves half of the pinned slots to the others") {
  struct Pinning final : Device {
    GatePtr copy(Memory /*to*/, Memory /*from*/, std::size_t /*bytes*/) override { return nullptr; }
    void make_current() override {}
    [[nodiscard]] std::span<std::byte> pinned() const override { return memory; }
    [[nodiscard]] bool reaches_slots() const override { return false; }
    std::span<std::byte> memory;
  } device;
  std::array<std::byte, std::size_t{16} * 3> memory{};
  device.memory = memory;
  for (const Staging::Side side : {Staging::Side::send, Staging::Side::receive}) {
    Staging staging(side, 1, 6);
    std::array<int, 6> taken{};
    std::byte* last = nullptr;
    for (int peer = 0; peer < 6; ++peer) {
      for (std::byte* slot = nullptr; (slot = staging.take(device, peer)) != nullptr; last = slot) ++taken.at(peer);
    }
    CHECK(taken == std::array{8, 4, 2, 1, 1, 0});
    staging.give_back(last, 4);
    CHECK(staging.take(device, 0) == nullptr);
    CHECK(staging.take(device, 5) == last);
  }
}
