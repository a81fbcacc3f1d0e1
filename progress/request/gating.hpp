#pragma once

#include <array>

#include "progress/base/list.hpp"
#include "progress/device/device.hpp"
#include "progress/request/signal.hpp"

namespace towline {

/// What a request waits for before it touches its buffers. The submitter fills it in, and then `Gates` has it.
struct Gating {
  [[nodiscard]] bool waits_for_gpu() const { return gates[0] != nullptr; }
  [[nodiscard]] bool closed() const { return waits_for_gpu() || follows != nullptr || behind != nullptr; }

  std::array<GatePtr, 3> gates;     ///< The GPUs' that have not fired, first in the array.
  std::shared_ptr<Signal> follows;  ///< Until that has come.
  Request* behind = nullptr;        ///< The earlier operation on its buffers that it waits for now.
  Hook hook;                        ///< Among the `followers` of that one, and then among those that wait for a GPU.
  List<Gating, &Gating::hook> followers;
  bool follows_operations = false;              ///< Its `follows` is an operation's future, or a `when_all`'s.
  bool own_part_over = false;                   ///< It has ended early, and waits only for its predecessors.
  std::atomic<Urgency> urgency{Urgency::none};  ///< Any thread raises it. It publishes nothing.
};

}  // namespace towline
