#pragma once

#include "engine/parts.hpp"

namespace towline {

/// The engine of rank 0 of 2. The test speaks for rank 1, and keeps the clock.
struct LoneEngine : Parts {
  explicit LoneEngine(const Config& config = {}) : Parts(config) {}
  LoneEngine(const LoneEngine&) = delete;
  LoneEngine& operator=(const LoneEngine&) = delete;
  ~LoneEngine() { engine.fail_everything({Errc::mpi, "the end of the test"}); }

  Request& submit(Kind kind, Time timeout = never, int peer = 1) {
    Request& request = make(kind);
    request.signature.rank = is_collective(kind) ? 0 : peer;
    request.timer.timeout = timeout;
    engine.admit(request);
    engine.turn();
    return request;
  }
  void hear(const auto& envelope) {
    transport.complete_packets();
    transport.hear(envelope);
    engine.turn();
  }
  /// Answers the last recall.
  void answer_recall(bool granted) { hear(wire::RecallAnswer{last_sent<wire::Recall>().query, granted}); }
  void pass(Time span) {
    for (const Time end = context.now + span; context.now < end; engine.turn()) {
      context.now += std::chrono::milliseconds(10);
      transport.complete_packets();
    }
  }

  Engine engine{context, network, closed};
};

/// The error of a request, which must be ready.
inline std::optional<Errc> code_of(const Request& request) {
  REQUIRE(request.ready());
  try {
    if (request.error) request.throw_error();
  } catch (const Error& error) {
    return error.code();
  }
  return std::nullopt;
}

}  // namespace towline
