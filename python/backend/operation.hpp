#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <towline/comm.hpp>

namespace towline::pytorch {

/// What one torch.distributed call has submitted, and what is left to do once that has ended.
struct Plan {
  std::vector<Future<void>> parts;
  Future<Status> receive;                       ///< The part, if the call is a receive.
  std::vector<at::Tensor> held;                 ///< The memory that the parts use.
  std::vector<std::function<void()>> finishes;  ///< Run in order, if every part succeeded.
  std::vector<at::Tensor> results;
  std::optional<c10::Device> gpu;
  std::function<void()> end_profile;
};

/// A call in flight. Every member is safe from any thread, with or without the GIL.
///
/// Whoever first sees the parts end settles it. The continuation pool is asked to only when nobody may be looking, so a
/// plain blocking call wakes no third thread.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  using Pointer = std::shared_ptr<Operation>;
  static constexpr std::uint64_t every_group = 0;

  Operation(Plan plan, std::uint64_t group, bool collective);
  static Pointer start(Plan plan, std::uint64_t group, bool collective);
  /// Those of `group` that have not completed.
  static std::vector<Pointer> unfinished(std::uint64_t group);

  [[nodiscard]] bool collective() const { return collective_; }
  [[nodiscard]] const std::vector<Future<void>>& parts() const { return plan_.parts; }
  [[nodiscard]] const std::vector<at::Tensor>& results() const { return plan_.results; }
  [[nodiscard]] const Future<Status>& receive() const { return plan_.receive; }

  bool completed();
  /// Whether it completed within `limit`. Signal handlers run meanwhile, and what they raise passes through.
  bool wait(std::chrono::nanoseconds limit);
  /// Null unless it has completed with an error.
  std::exception_ptr error();
  c10::intrusive_ptr<c10::ivalue::Future> future();

  /// Runs the finishes, once. The parts must have ended.
  void settle();
  /// Sees that the tensors outlive the parts, though the caller has let go.
  void detach();
  /// Fails an unmatched receive with `reason`, and leaves anything else alone.
  void withdraw(const std::exception_ptr& reason);
  /// Fails it now. What cannot be withdrawn goes on unseen, and may still write to the tensors.
  void abandon(const std::exception_ptr& reason);

 private:
  [[nodiscard]] bool parts_ended() const;
  /// Settles it if that is up to the caller, and says whether the outcome is known.
  bool poll();
  void run_finishes();
  /// Asks the pool to settle it when the parts end.
  void attend();
  /// Fixes the outcome. The first call counts.
  void decide(std::exception_ptr error);
  void complete_future();

  Plan plan_;
  std::uint64_t group_;
  bool collective_;

  std::once_flag settling_;
  std::atomic<bool> decided_{false};   ///< Publishes `error_` and the finishes' writes.
  std::atomic<bool> attended_{false};  ///< The pool has been asked to settle it.

  std::mutex mutex_;  ///< Guards the rest. Taken with the GIL held, so nothing under it may ask for the GIL.
  std::exception_ptr error_;
  std::exception_ptr withdrawn_for_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool future_claimed_ = false;
};

}  // namespace towline::pytorch
