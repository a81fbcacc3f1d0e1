#pragma once

#include <string>
#include <utility>

#include <towline/error.hpp>

#include "progress/device/device.hpp"

namespace towline::cuda {

/// Stands in for a GPU, and for its gate, when the driver fails during a call. The request still reaches the engine,
/// which finds the error at the gate and so tells the peers. Throwing at the call would leave them waiting.
class Broken final : public Device, public Gate {
 public:
  explicit Broken(std::string message) : message_(std::move(message)) {}

  bool fired() override { throw Error(Errc::cuda, message_); }
  void release() noexcept override {}
  GatePtr copy(Memory /*to*/, Memory /*from*/, std::size_t /*bytes*/) override { return GatePtr(this); }
  void make_current() override { throw Error(Errc::cuda, message_); }
  [[nodiscard]] std::span<std::byte> pinned() const override { return {}; }
  [[nodiscard]] bool reaches_slots() const override { return false; }

 private:
  std::string message_;
};

}  // namespace towline::cuda
