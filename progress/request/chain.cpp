#include "progress/request/chain.hpp"

#include "progress/request/inbox.hpp"

namespace towline {
namespace {

/// Moves from operation to operation, starting at the list's end, where the last to finish usually is.
class WhenEnded final : public detail::Task {
 public:
  WhenEnded(std::vector<Source> operations, std::function<void()> function)
      : operations_(std::move(operations)), function_(std::move(function)) {}

  bool start() noexcept override {
    while (!operations_.empty() && operations_.back().operation->ready()) operations_.pop_back();
    if (operations_.empty()) {
      function_();
      delete this;
    } else {
      operations_.back().operation->attach(this);
    }
    return false;
  }

 private:
  std::vector<Source> operations_;
  std::function<void()> function_;
};

void hurry(Request& predecessor, bool held, Urgency urgency) {
  predecessor.urge(held || !predecessor.borrows ? Urgency::overdue : urgency);
}

}  // namespace

void when_ended(std::vector<Source> operations, std::function<void()> function) {
  (new WhenEnded(std::move(operations), std::move(function)))->start();
}

bool has_predecessors_left(Request& request) {
  if (request.behind != nullptr) return true;
  if (!request.follows || request.follows->arrived) return false;
  std::vector<Source> sources = request.follows->sources();
  if (sources.empty()) return false;
  if (std::exchange(request.follows->sources_awaited, true)) return true;
  const auto watch = std::make_shared<detail::Watch>(request);
  when_ended(std::move(sources), [watch, signals = request.inbox->signals()] { signals->post(std::move(*watch)); });
  return true;
}

void hurry_predecessors(const Request& request) {
  const Urgency urgency = request.urgency;
  if (request.behind != nullptr) hurry(*request.behind, request.behind->has_readers(), urgency);
  if (!request.follows) return;
  for (const Source& source : request.follows->sources())
    hurry(static_cast<Request&>(*source.operation), source.held, urgency);
}

}  // namespace towline
