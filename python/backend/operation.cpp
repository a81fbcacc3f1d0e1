#include "operation.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/jit_type.h>
#include <towline/when.hpp>

#include "errors.hpp"
#include "interpreter.hpp"
#include "per_process.hpp"
#include "side_stream.hpp"

namespace towline::pytorch {
namespace {

/// As opposed to the ways in which a program ends a group on purpose.
bool is_fault(Errc code) { return code != Errc::closed && code != Errc::shutdown && code != Errc::cancelled; }

/// The call's own parts come first, and so do their errors.
Future<void> end_of(const Plan& plan) {
  if (plan.parts.size() == 1 && plan.awaited.empty()) return plan.parts.front();
  std::vector<Future<void>> all = plan.parts;
  all.insert(all.end(), plan.awaited.begin(), plan.awaited.end());
  return when_all(std::move(all));
}

/// The operations that are not settled. Nothing may drop one under the lock: that takes the lock, and may take the GIL.
struct Registry {
  /// The group, whether it is a collective, and the serial. So a group's collectives lie together, oldest first.
  using Key = std::tuple<std::uintptr_t, bool, std::uint64_t>;
  struct Entry {
    std::weak_ptr<Operation> operation;
    Future<void> ended;
    bool includes_earlier = false;
  };

  static Key key(const Group* group, bool collective, std::uint64_t serial) {
    return {reinterpret_cast<std::uintptr_t>(group), collective, serial};
  }

  std::mutex mutex;
  std::map<Key, Entry> operations;
  std::uint64_t last_serial = 0;
};

Registry& registry() { return per_process<Registry>(); }

}  // namespace

Operation::Operation(Plan plan, std::shared_ptr<Group> group, c10d::OpType type)
    : plan_(std::move(plan)),
      ended_(end_of(plan_)),
      has_finishes_(!plan_.finishes.empty()),
      group_(std::move(group)),
      type_(type) {}

Operation::Pointer Operation::start(Plan plan, std::shared_ptr<Group> group, c10d::OpType type) {
  const bool has_more_to_do = !plan.finishes.empty() || plan.end_profile;
  auto operation = std::make_shared<Operation>(std::move(plan), std::move(group), type);
  {
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    all.operations[Registry::key(operation->group_.get(), is_collective(type), ++all.last_serial)] = {
        operation, operation->ended_, operation->plan_.settles_through != 0};
    operation->serial_ = all.last_serial;
  }
  operation->group_->hazards().add(operation->plan_.accesses, operation, is_collective(type));
  if (has_more_to_do) operation->attend();
  return operation;
}

void Operation::unlist() {
  // In a forked child the lock may belong to a thread that is not there.
  if (serial_ == 0 || group_->inherited()) return;
  group_->hazards().remove(plan_.accesses);
  const std::lock_guard lock(registry().mutex);
  registry().operations.erase(Registry::key(group_.get(), is_collective(type_), std::exchange(serial_, 0)));
}

void Operation::include_earlier_collectives(const Group& group, Plan& plan) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto oldest = all.operations.lower_bound(Registry::key(&group, true, 0));
  auto next = all.operations.upper_bound(Registry::key(&group, true, all.last_serial));
  if (next == oldest) return;
  // One that did the same stands for all that came before it.
  while (next != oldest) {
    const Registry::Entry& earlier = (--next)->second;
    plan.awaited.push_back(earlier.ended);
    if (earlier.includes_earlier) break;
  }
  plan.settles_through = all.last_serial;
}

void Operation::settle_ended_collectives(const Group& group) {
  while (const Pointer oldest = oldest_collective(&group, std::numeric_limits<std::uint64_t>::max())) {
    if (!oldest->ended_.ready()) return;
    oldest->settle();
  }
}

std::vector<Future<void>> Operation::unfinished(const Group& group) {
  std::vector<Future<void>> found;
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto end = all.operations.upper_bound(Registry::key(&group, true, all.last_serial));
  for (auto next = all.operations.lower_bound(Registry::key(&group, false, 0)); next != end; ++next) {
    if (!next->second.ended.ready()) found.push_back(next->second.ended);
  }
  return found;
}

Operation::Pointer Operation::oldest_collective(const Group* group, std::uint64_t last) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto end = all.operations.upper_bound(Registry::key(group, true, last));
  for (auto next = all.operations.lower_bound(Registry::key(group, true, 0)); next != end; ++next) {
    if (Pointer found = next->second.operation.lock()) return found;
  }
  return nullptr;
}

void Operation::include_in(Plan& batch) {
  batch.parts.push_back(ended_);
  if (plan_.gpu) batch.gpu = plan_.gpu;
  batch.finishes.emplace_back([self = shared_from_this()] {
    self->settle();
    if (self->error_) std::rethrow_exception(self->error_);
  });
}

void Operation::abandon_all() {
  std::vector<Pointer> found;
  {
    const std::lock_guard lock(registry().mutex);
    for (const auto& [key, entry] : registry().operations) found.push_back(entry.operation.lock());
  }
  for (const Pointer& each : found) {
    if (each) each->abandon();
  }
}

bool Operation::poll() {
  if (!decided_ && !attended_ && ended_.ready()) settle();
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
  while (!decided_ && !ended_.wait_for(std::min(left(), interpreter::signal_interval)) && left().count() > 0) {
    interpreter::check_signals();
  }
  interpreter::park_if_ending();
  if (!decided_ && !ended_.ready()) return false;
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
  if (!decided_ && ended_.ready()) settle();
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
    // Oldest first, so that those which do the same find nothing left to do, and the stack stays flat.
    if (plan_.settles_through != 0) {
      while (const Pointer earlier = oldest_collective(group_.get(), plan_.settles_through)) earlier->settle();
    }
    std::exception_ptr error;
    try {
      ended_.get();
      if (!decided_) run_finishes();
    } catch (const Error& failure) {
      error = group_->translate(failure, is_receive());
      report(failure.code());
    } catch (...) {
      error = std::current_exception();
    }
    if (plan_.end_profile) plan_.end_profile();
    plan_.finishes.clear();
    plan_.held.clear();
    decide(std::move(error));
    unlist();
  });
}

void Operation::report(Errc code) {
  timed_out_ = code == Errc::timeout;
  // A message may fail by itself, and its group then goes on.
  if (is_collective(type_) || code == Errc::aborted || code == Errc::peer_lost) group_->note_failure(code);
  if (is_collective(type_) && is_fault(code)) group_->run_failure_hooks();
}

void Operation::run_finishes() {
  if (plan_.expected_bytes) {
    if (const Status status = received(); status.bytes != *plan_.expected_bytes) {
      throw Error(Errc::mismatch,
                  c10::str("recv: the message from rank ", status.source, " with tag ", status.tag, " has ",
                           status.bytes, " bytes, but the tensor has ", *plan_.expected_bytes));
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
  error_ = std::move(error);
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
  // A bare pointer: once the interpreter is ending, the tensors must leak rather than be dropped.
  const auto complete = [reference = new Pointer(shared_from_this())] {
    const interpreter::Visit visit;
    if (!visit) return;
    const std::unique_ptr<Pointer> operation(reference);
    (*operation)->settle();
    (*operation)->complete_future();
  };
  // torch runs a future's callbacks on the thread that completes it. If they block, this lane replaces that thread
  // within a millisecond however many are blocked, where the continuations' lane grows ever more patient.
  detail::attach(detail::state_of(ended_), complete, detail::Lane::prompt);
}

void Operation::detach() {
  // The group has to learn of a failure that nobody looked at.
  if (!ended_.ready() || (!decided_ && detail::state_of(ended_).error)) attend();
}

void Operation::abort(const char* call) {
  if (ended_.ready() || cancel()) return;
  // A receive that has matched ends by itself.
  if (!is_receive()) group_->comm().abort(c10::str(call, " was aborted"));
}

void Operation::abandon() {
  decide(exiting_error());
  for (const Future<void>& part : plan_.parts) part.cancel();
  complete_future();
}

}  // namespace towline::pytorch
