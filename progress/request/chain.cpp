#include "progress/request/chain.hpp"

#include "progress/request/inbox.hpp"

namespace towline {

void when_ready(detail::State& state, std::function<void()> function) {
  struct Call final : detail::Task {
    explicit Call(std::function<void()> given) : function(std::move(given)) {}
    bool start() noexcept override {
      function();
      delete this;
      return false;
    }
    std::function<void()> function;
  };
  state.attach(new Call(std::move(function)));
}

bool has_predecessors_left(Request& request) {
  if (request.gating.behind != nullptr) return true;
  if (!request.gating.follows || request.gating.follows->arrived) return false;
  detail::State* ended = request.gating.follows->operations_ended();
  if (ended == nullptr || ended->ready()) return false;
  if (std::exchange(request.gating.follows->awaited, true)) return true;
  const auto watch = std::make_shared<detail::Watch>(request);
  when_ready(*ended, [watch, signals = request.inbox->signals()] { signals->post(std::move(*watch)); });
  return true;
}

void expedite_predecessors(const Request& request) {
  const Urgency urgency = request.gating.urgency;
  if (request.gating.behind != nullptr) request.gating.behind->expedite(urgency);
  if (!request.gating.follows) return;
  if (request.gating.follows->operation) static_cast<Request&>(*request.gating.follows->operation).expedite(urgency);
  if (request.gating.follows->constituents) request.gating.follows->constituents->expedite(urgency);
}

}  // namespace towline
