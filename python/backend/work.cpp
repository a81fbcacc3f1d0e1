#include "work.hpp"

#include <string>
#include <utility>

#include <ATen/record_function.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

/// The name of the call's event in the profiler, as Gloo has it, or nothing if no profiler runs.
std::string event_of(const Call& call) {
  if (call.type == batch_type || !at::hasCallbacks()) return {};
  return c10::str("towline:", call.type == c10d::OpType::RECVANYSOURCE ? "recvAnySource" : call.name);
}

}  // namespace

Work::Work(Plan plan, const std::shared_ptr<Group>& group, const Call& call, std::uint64_t sequence)
    : Work(std::move(plan), group, call, sequence, event_of(call)) {}

Work::Work(Plan plan, const std::shared_ptr<Group>& group, const Call& call, std::uint64_t sequence,
           const std::string& event)
    : c10d::Work(group->comm().rank(), call.type, event.empty() ? nullptr : event.c_str(),
                 event.empty() ? std::nullopt : std::optional(call.inputs.vec())),
      call_(call.name),
      sequence_(sequence) {
  plan.end_profile = std::exchange(recordFunctionEndCallback_, nullptr);
  operation_ = Operation::start(std::move(plan), group, call.type);
}

Work::~Work() { operation_->detach(); }

void Work::require_success(const char* member) const {
  if (!operation_->completed()) {
    std::rethrow_exception(dist_error(Errc::invalid_argument, c10::str(member, ": ", call_, " has not completed yet")));
  }
  if (const std::exception_ptr error = operation_->error()) std::rethrow_exception(error);
}

int Work::sourceRank() const {
  if (!operation_->is_receive()) return c10d::Work::sourceRank();
  require_success("source_rank");
  return operation_->received().source;
}

std::vector<at::Tensor> Work::result() {
  require_success("result");
  return operation_->results();
}

bool Work::wait(std::chrono::milliseconds timeout) {
  try {
    if (!operation_->wait(timeout.count() > 0 ? *Timeout(timeout).value() : no_timeout)) {
      throw Error(Errc::timeout, c10::str("the wait for ", call_, " timed out after ", timeout.count(),
                                          " ms. The operation goes on, and may be waited for again"));
    }
  } catch (const Error&) {
    std::rethrow_exception(translate_current());
  }
  // This takes it out of the list that functional collectives keep.
  synchronize();
  if (const std::exception_ptr error = operation_->error()) std::rethrow_exception(error);
  return true;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
  const auto outcome = [operation = operation_](c10::ivalue::Future& ended) {
    const auto failure = operation->timed_out() ? c10d::WorkResult::TIMEOUT : c10d::WorkResult::COMM_ERROR;
    return c10::IValue(static_cast<int>(ended.hasError() ? failure : c10d::WorkResult::SUCCESS));
  };
  return getFuture()->then(outcome, c10::IntType::get());
}

}  // namespace towline::pytorch
