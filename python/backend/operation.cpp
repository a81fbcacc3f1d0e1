#include "operation.hpp"

#include <algorithm>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/jit_type.h>
#include <towline/when.hpp>

#include "errors.hpp"
#include "interpreter.hpp"
#include "side_stream.hpp"

namespace towline::pytorch {
namespace {

/// How often a waiter looks up, for Ctrl-C and for an abort.
constexpr std::chrono::nanoseconds wait_slice = std::chrono::milliseconds(100);

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Operation>> operations;
  std::size_t prune_at = 0;
};

/// Never destroyed, since daemon threads may use it during exit.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

Operation::Operation(Plan plan, std::uint64_t group, bool collective)
    : plan_(std::move(plan)), group_(group), collective_(collective) {}

Operation::Pointer Operation::start(Plan plan, std::uint64_t group, bool collective) {
  const bool has_more_to_do = !plan.finishes.empty() || plan.end_profile;
  auto operation = std::make_shared<Operation>(std::move(plan), group, collective);
  if (has_more_to_do) operation->attend();

  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  if (all.operations.size() >= all.prune_at) {
    std::erase_if(all.operations, [](const auto& each) { return each.expired(); });
    all.prune_at = 2 * all.operations.size() + 16;
  }
  all.operations.push_back(operation);
  return operation;
}

std::vector<Operation::Pointer> Operation::unfinished(std::uint64_t group) {
  std::vector<Pointer> found;
  {
    const std::lock_guard lock(registry().mutex);
    for (const auto& each : registry().operations) found.push_back(each.lock());
  }
  // Outside the lock, as the last reference to an operation drops its tensors.
  std::erase_if(found, [&](const Pointer& each) {
    return !each || each->decided_ || (group != every_group && each->group_ != group);
  });
  return found;
}

bool Operation::parts_ended() const {
  return std::all_of(plan_.parts.begin(), plan_.parts.end(), [](const Future<void>& part) { return part.ready(); });
}

bool Operation::poll() {
  if (!decided_ && !attended_ && parts_ended()) settle();
  return decided_;
}

bool Operation::completed() {
  if (!poll()) return false;
  const std::lock_guard lock(mutex_);
  return !future_ || future_->completed();
}

bool Operation::wait(std::chrono::nanoseconds limit) {
  const interpreter::WithoutGil released;
  const auto start = std::chrono::steady_clock::now();
  const auto left = [&] { return limit - (std::chrono::steady_clock::now() - start); };
  for (const Future<void>& part : plan_.parts) {
    while (!decided_ && !part.wait_for(std::min(left(), wait_slice)) && left().count() > 0) {
      interpreter::check_signals();
    }
  }
  interpreter::park_if_ending();
  if (!decided_ && !parts_ended()) return false;
  if (!decided_) settle();
  complete_future();
  return true;
}

std::exception_ptr Operation::error() { return poll() ? error_ : nullptr; }

c10::intrusive_ptr<c10::ivalue::Future> Operation::future() {
  std::vector<c10::Device> devices;
  if (plan_.gpu) devices.push_back(*plan_.gpu);
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
  {
    const std::lock_guard lock(mutex_);
    if (future_) return future_;
    future_ = future;
  }
  // With the pool shut out of torch, nothing would ever complete it.
  if (interpreter::closed()) wait(no_timeout);
  if (!decided_ && parts_ended()) settle();
  if (decided_) {
    complete_future();
  } else {
    attend();
  }
  return future;
}

void Operation::settle() {
  const interpreter::WithoutGil released;
  std::call_once(settling_, [this] {
    std::exception_ptr error;
    try {
      for (const Future<void>& part : plan_.parts) part.get();
      if (!decided_) run_finishes();
    } catch (...) {
      error = translate_current();
    }
    if (plan_.end_profile) plan_.end_profile();
    plan_.finishes.clear();
    plan_.held.clear();
    decide(std::move(error));
  });
}

void Operation::run_finishes() {
  if (plan_.receive.valid()) {
    const Status status = plan_.receive.get();
    if (const std::size_t bytes = plan_.results.front().nbytes(); status.bytes != bytes) {
      throw Error(Errc::mismatch, c10::str("recv: the message from rank ", status.source, " with tag ", status.tag,
                                           " has ", status.bytes, " bytes, but the tensor has ", bytes));
    }
  }
  if (plan_.finishes.empty()) return;
  const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
  const SideStream stream(plan_.gpu);
  for (const auto& finish : plan_.finishes) finish();
  // Like the library's own, these results are visible to every stream once the operation is complete.
  stream.synchronize();
}

void Operation::decide(std::exception_ptr error) {
  const std::lock_guard lock(mutex_);
  if (decided_) return;
  error_ = error && withdrawn_for_ ? withdrawn_for_ : std::move(error);
  decided_ = true;
}

void Operation::complete_future() {
  std::unique_lock lock(mutex_);
  if (!future_) return;
  const bool claimed = std::exchange(future_claimed_, true);
  lock.unlock();

  const interpreter::WithoutGil released;
  // A future is marked before its callbacks run, so this does not wait for them.
  if (claimed) return future_->wait();
  if (error_) return future_->setError(error_);
  const SideStream stream(plan_.gpu);
  future_->markCompleted(c10::IValue(plan_.results));
}

void Operation::attend() {
  if (attended_.exchange(true)) return;
  const Future<void> ended = plan_.parts.size() == 1 ? plan_.parts.front() : when_all(plan_.parts);
  // A bare pointer: once the interpreter is ending, the tensors must leak rather than be dropped.
  ended.on_ready([reference = new Pointer(shared_from_this())](const Future<void>& /*ended*/) {
    const interpreter::Visit visit;
    if (!visit) return;
    const std::unique_ptr<Pointer> operation(reference);
    (*operation)->settle();
    (*operation)->complete_future();
  });
}

void Operation::detach() {
  if (!parts_ended()) attend();
}

void Operation::withdraw(const std::exception_ptr& reason) {
  if (!plan_.receive.valid()) return;
  // Cancelling wakes the waiter at once. The lock holds it back until the reason is there.
  const std::lock_guard lock(mutex_);
  if (plan_.receive.cancel()) withdrawn_for_ = reason;
}

void Operation::abandon(const std::exception_ptr& reason) {
  decide(reason);
  for (const Future<void>& part : plan_.parts) part.cancel();
  complete_future();
}

}  // namespace towline::pytorch
