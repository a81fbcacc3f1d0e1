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
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <towline/comm.hpp>

#include "group.hpp"

namespace towline::pytorch {

/// What one torch.distributed call has submitted, and what is left to do once that has ended.
struct Plan {
  /// The memory that the parts use. It comes first to go last, since a part that is lost by unwinding waits for its
  /// end.
  std::vector<at::Tensor> held;
  std::vector<Access> accesses;
  std::vector<Future<void>> parts;
  std::vector<Future<void>> awaited;            ///< Not the call's own, but it ends only after them.
  std::uint64_t settles_through = 0;            ///< If not 0, the group's collectives up to this serial settle first.
  std::function<Status()> received;             ///< Set if the call is a receive. Ask once it has succeeded.
  std::optional<std::size_t> expected_bytes;    ///< Of a receive into a tensor.
  std::vector<std::function<void()>> finishes;  ///< Run in order, if every part succeeded.
  std::vector<at::Tensor> results;
  std::optional<c10::Device> gpu;
  std::function<void()> end_profile;
};

/// The type of a `Work` that stands for several calls, each of which has a `Work` too.
inline constexpr c10d::OpType batch_type = c10d::OpType::UNKNOWN;

inline bool is_collective(c10d::OpType type) { return type != batch_type && !c10d::isP2POp(type); }

/// A call in flight. Every member is safe from any thread, with or without the GIL.
///
/// Whoever first sees the parts end settles it. The library's pool is asked to only when nobody may be looking, so a
/// plain blocking call wakes no third thread.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  using Pointer = std::shared_ptr<Operation>;

  Operation(Plan plan, std::shared_ptr<Group> group, c10d::OpType type);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() { unlist(); }

  static Pointer start(Plan plan, std::shared_ptr<Group> group, c10d::OpType type);
  /// Makes a collective's plan end only after the group's unfinished collectives.
  static void include_earlier_collectives(const Group& group, Plan& plan);
  /// Settles those of the group's collectives that have ended, so that the group knows of their failures.
  static void settle_ended_collectives(const Group& group);
  /// The ends of the group's operations that the library is not done with.
  [[nodiscard]] static std::vector<Future<void>> unfinished(const Group& group);
  /// Abandons the unfinished operations of every group.
  static void abandon_all();

  [[nodiscard]] const std::vector<at::Tensor>& results() const { return plan_.results; }
  [[nodiscard]] const Group& group() const { return *group_; }
  [[nodiscard]] c10d::OpType type() const { return type_; }
  /// Ready once the library is done with it. Its finishes may be yet to run.
  [[nodiscard]] const Future<void>& ended() const { return ended_; }
  /// Whether it will touch its tensors no more.
  [[nodiscard]] bool released_tensors() const { return has_finishes_ ? decided_.load() : ended_.ready(); }
  [[nodiscard]] bool is_receive() const { return static_cast<bool>(plan_.received); }
  /// What a receive that has succeeded matched.
  [[nodiscard]] Status received() const { return plan_.received(); }
  /// Makes `batch` end only after this, and fail if this does.
  void include_in(Plan& batch);

  bool completed();
  /// Whether it completed within `limit`. Signal handlers run meanwhile, and what they raise passes through.
  bool wait(std::chrono::nanoseconds limit);
  /// Null unless it has completed with an error.
  std::exception_ptr error();
  /// Ask once it has completed.
  [[nodiscard]] bool timed_out() const { return timed_out_; }
  c10::intrusive_ptr<c10::ivalue::Future> future();
  /// Runs the finishes, once. It must have ended.
  void settle();

  /// Sees that the tensors outlive the parts, though the caller has let go.
  void detach();
  /// Whether it withdrew a message's operation that had not matched.
  bool cancel() { return c10d::isP2POp(type_) && plan_.parts.front().cancel(); }
  /// Withdraws it if the library can. Short of that, only the failure of its group stops a send or a collective.
  void abort(const char* call);
  /// Fails it now, as the interpreter is exiting. What cannot be withdrawn goes on unseen, and may still use the
  /// tensors.
  void abandon();

 private:
  /// The oldest collective of `group` that is not settled, if its serial is at most `last`.
  static Pointer oldest_collective(const Group* group, std::uint64_t last);
  void unlist();
  /// Settles it if that is up to the caller, and says whether the outcome is known.
  bool poll();
  void run_finishes();
  /// Tells the group, if the failure is not this operation's alone.
  void report(Errc code);
  /// Asks the pool to settle it when the parts end.
  void attend();
  /// Fixes the outcome. The first call counts.
  void decide(std::exception_ptr error);
  void complete_future();

  Plan plan_;
  Future<void> ended_;  ///< All the parts, and what it awaits.
  bool has_finishes_;
  std::shared_ptr<Group> group_;
  c10d::OpType type_;
  std::uint64_t serial_ = 0;  ///< Its place among the unsettled operations, or 0 once it has left them.

  std::once_flag settling_;
  std::atomic<bool> decided_{false};    ///< Publishes `error_` and the finishes' writes.
  std::atomic<bool> timed_out_{false};  ///< Publishes nothing.
  std::atomic<bool> attended_{false};   ///< The pool has been asked to settle it.

  std::mutex mutex_;  ///< Guards the rest. Taken with the GIL held, so nothing under it may ask for the GIL.
  std::exception_ptr error_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool future_claimed_ = false;
};

}  // namespace towline::pytorch
