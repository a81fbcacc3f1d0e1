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
  if (request.behind != nullptr) return true;
  if (!request.follows || request.follows->arrived) return false;
  detail::State* ended = request.follows->operations_ended();
  if (ended == nullptr || ended->ready()) return false;
  if (std::exchange(request.follows->awaited, true)) return true;
  const auto watch = std::make_shared<detail::Watch>(request);
  when_ready(*ended, [watch, signals = request.inbox->signals()] { signals->post(std::move(*watch)); });
  return true;
}

void hurry_predecessors(const Request& request) {
  const Urgency urgency = request.urgency;
  if (request.behind != nullptr) request.behind->urge(urgency);
  if (!request.follows) return;
  if (request.follows->operation) static_cast<Request&>(*request.follows->operation).urge(urgency);
  if (request.follows->constituents) request.follows->constituents->urge(urgency);
}

}  // namespace towline
