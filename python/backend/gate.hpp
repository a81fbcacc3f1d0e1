#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <c10/core/Event.h>
#include <towline/promise.hpp>

#include "hazards.hpp"

namespace towline::pytorch {

/// Holds a call back until the earlier operations on its tensors have settled, and then makes the call's copies on the
/// library's pool. The call follows `opened`, so it takes its place in the group's order at once.
class Gate {
 public:
  using Step = std::function<void()>;

  /// On a GPU, the steps also wait for what the caller's current stream holds now.
  Gate(Hazards::Operations earlier, std::vector<Step> steps, std::optional<c10::Device> gpu);

  /// It fails if a step does, or an earlier collective.
  [[nodiscard]] Future<void> opened() const { return promise_.future(); }
  void append(Step step) { steps_.push_back(std::move(step)); }

  /// Lets it open once its time has come.
  static void arm(std::unique_ptr<Gate> gate);
  /// Waits until no armed gate is closed, or `patience` has run out. Call it without the GIL.
  static void wait_for_all(std::chrono::duration<double> patience);

 private:
  void open();
  void run_steps();

  Hazards::Operations earlier_;
  std::vector<Step> steps_;
  std::optional<c10::Device> gpu_;
  std::optional<c10::Event> called_;  ///< The caller's stream at the call.
  Promise<void> promise_;
};

}  // namespace towline::pytorch
