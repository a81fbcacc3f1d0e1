#include "gate.hpp"

#include <atomic>
#include <thread>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <towline/when.hpp>

#include "interpreter.hpp"
#include "operation.hpp"
#include "per_process.hpp"
#include "side_stream.hpp"

namespace towline::pytorch {
namespace {

struct ClosedGates {
  std::atomic<std::size_t> count{0};  ///< Those that are armed. Publishes nothing.
};

std::atomic<std::size_t>& closed_gates() { return per_process<ClosedGates>().count; }

}  // namespace

Gate::Gate(Hazards::Operations earlier, std::vector<Step> steps, std::optional<c10::Device> gpu)
    : earlier_(std::move(earlier)), steps_(std::move(steps)), gpu_(gpu) {
  if (!gpu_ || steps_.empty()) return;
  called_.emplace(gpu_->type());
  called_->record(c10::impl::VirtualGuardImpl(gpu_->type()).getStream(*gpu_));
}

void Gate::arm(std::unique_ptr<Gate> gate) {
  std::vector<Future<void>> ends;
  for (const Operation::Pointer& each : gate->earlier_) ends.push_back(each->ended());
  const Future<void> all_ended = when_all(std::move(ends));
  ++closed_gates();
  // A bare pointer: once the interpreter is ending, the tensors must leak rather than be dropped.
  const auto open = [armed = gate.release()] {
    const interpreter::Visit visit;
    if (visit) {
      std::unique_ptr<Gate>(armed)->open();
    } else {
      armed->promise_.set_exception(std::make_exception_ptr(Error(Errc::shutdown, "the interpreter is exiting")));
    }
    --closed_gates();
  };
  detail::attach(detail::state_of(all_ended), open, detail::Lane::prompt);
}

void Gate::wait_for_all(std::chrono::duration<double> patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (closed_gates() > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Gate::open() {
  for (const Operation::Pointer& each : earlier_) each->settle();
  try {
    for (const Operation::Pointer& each : earlier_) {
      if (is_collective(each->type()) && each->error()) std::rethrow_exception(each->error());
    }
    run_steps();
  } catch (...) {
    promise_.set_exception(std::current_exception());
    return;
  }
  promise_.set_value();
}

void Gate::run_steps() {
  if (steps_.empty()) return;
  const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
  const SideStream stream(gpu_);
  // The host waits, since a wait on the side stream would hold up the copies of other operations.
  if (called_) called_->synchronize();
  for (const Step& step : steps_) step();
  stream.synchronize();
}

}  // namespace towline::pytorch
