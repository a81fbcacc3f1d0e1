#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "operation.hpp"

namespace towline::pytorch {

/// A call as errors and torch's profiler show it.
struct Call {
  c10d::OpType type;
  const char* name;
  at::TensorList inputs{};
  bool listens = false;  ///< It receives from any rank.
};

/// An `Operation` as torch sees it. Dropping it cancels nothing.
class Work final : public c10d::Work {
 public:
  Work(Plan plan, const std::shared_ptr<Group>& group, const Call& call, std::uint64_t sequence);
  ~Work() override;

  [[nodiscard]] Operation& operation() const { return *operation_; }

  bool isCompleted() override { return operation_->completed(); }
  bool isSuccess() const override { return !operation_->error(); }
  std::exception_ptr exception() const override { return operation_->error(); }
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  /// Running out of time throws, and harms neither the operation nor the group.
  bool wait(std::chrono::milliseconds timeout) override;
  /// Waits on the host. torch's own parks the stream in a kernel, which the copies that would end the operation can get
  /// stuck behind, and which lets the stream run on if the operation fails.
  void blockCurrentStream() override { wait(kNoTimeout); }
  void abort() override { operation_->abort(call_); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return operation_->future(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  // Only recent versions of torch have this, so it cannot say `override`.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  bool hasFutureResult() const { return true; }
  std::uint64_t getSequencenumber() const override { return sequence_; }

 private:
  Work(Plan plan, const std::shared_ptr<Group>& group, const Call& call, std::uint64_t sequence,
       const std::string& event);
  void require_success(const char* member) const;

  Operation::Pointer operation_;
  const char* call_;
  std::uint64_t sequence_;
};

}  // namespace towline::pytorch
