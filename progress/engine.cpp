#include "progress/engine.hpp"

#include "progress/request/chain.hpp"

namespace towline {

bool Engine::turn() {
  // What was just admitted leaves before its sends are completed, and before the poll, which may take a while.
  outbox_.flush();
  bool worked = gates_.poll();
  worked |= deliver();
  outbox_.flush();

  worked |= transport_.poll(dispatch_);
  worked |= mpi_calls_.poll();
  deliver_faults();
  watchdog_.poll();
  meter_.poll();
  if (shutdown_.over() && !survey_.idle()) {
    survey_.conclude();
  } else {
    survey_.poll();
  }
  if (!shutdown_.over()) liveness_.poll();
  if (liveness_.take_news()) review_losses();
  worked |= closing_.poll();
  if (shutdown_.is_due()) shutdown_.poll(!agreement_.idle() || !failures_.idle());
  worked |= deliver();
  worked |= chunks_.pump();
  worked |= sender_.pump();
  worked |= deliver();
  outbox_.flush();

  trace_.poll(context_.now);
  if (!transport_.error) woke_someone_ |= lifecycle_.publish();
  return worked;
}

/// Hands up what the parts have queued. A request's faults go first, so none completes with a transfer running.
bool Engine::deliver() {
  bool any = false;
  for (deliver_faults(); !lifecycle_.awake.empty(); deliver_faults()) {
    any = true;
    Request& request = take_front(lifecycle_.awake);
    const bool over =
        request.run != nullptr ? request.open == 0 && collectives_.advance(request) : point_to_point_.advance(request);
    if (!over && is_receive(request.kind())) watchdog_.watch_again(request);
    if (!over || (request.draining() && !Lifecycle::take_verdict(request))) continue;
    if (!request.gated() || !trails(request)) complete(request);
  }
  return any;
}

/// For a request that is over though still gated. Returns whether it must wait for its predecessors.
bool Engine::trails(Request& request) {
  request.trails = has_predecessors_left(request);
  if (!request.trails) return false;
  if (request.behind == nullptr) request.gate_hook.unlink();
  watchdog_.watch_trailing(request);
  return true;
}

void Engine::notice(detail::State& state) {
  auto& request = static_cast<Request&>(state);
  if (!request.live_hook.is_linked()) return;  // It has ended, or `admit` has yet to see it.
  if (request.urgency != Urgency::none) hurry(request);
  if (request.trails) lifecycle_.wake(request);
}

void Engine::hurry(Request& request) {
  watchdog_.hurry(request);
  hurry_predecessors(request);
}

void Engine::review_losses() {
  failures_.review_losses();
  agreement_.review_losses();
  shutdown_.review_losses();
  deliver_faults();
}

void Engine::wind_down(const Fault& fault) {
  const auto& [request, failure, steps_back] = fault;
  if (is_point_to_point(request->kind())) point_to_point_.stop(fault);
  if (request->run != nullptr) collectives_.stop(*request);
  if (request->run != nullptr && failure) failures_.raise(request->channel_state(), request->sequence, *failure);
  watchdog_.watch_failing(*request);
}

void Engine::admit(Request& request) {
  if (request.state() == RequestState::cancelled) return take_cancelled(request);
  if (row_of(request.kind()).family == Family::control) return obey(request);
  request.behind = overlaps_.admit(channels_.bind(*request.channel), request);
  const bool admitted = lifecycle_.admit(request);
  if (request.gated()) gates_.watch(request);
  if (request.urgency != Urgency::none) request.inbox->signals()->post(detail::Watch(request));
  if (!admitted) return;
  if (request.refusal || request.channel_state().use != ChannelState::Use::open) {
    lifecycle_.fail(request, request.refusal ? *request.refusal : closed_here(request));
    return;
  }
  if (request.late && !is_receive(request.kind())) {
    lifecycle_.fail(request, came_after_shutdown(request));
    return;
  }
  switch (row_of(request.kind()).family) {
    case Family::send:
      if (point_to_point_.send(request)) return lifecycle_.wake(request);
      break;
    case Family::receive: point_to_point_.receive(request); break;
    case Family::mpi_call: mpi_calls_.admit(request); break;
    default:
      collectives_.admit(request);
      deliver_faults();
      shutdown_.check_members(request.channel_state());
  }
  watchdog_.watch(request);
  deliver_faults();
}

void Engine::take_cancelled(Request& request) {
  if (request.ready()) return complete(request);
  point_to_point_.unpost(request);
  lifecycle_.withdraw(request);
}

void Engine::obey(Request& control) {
  deliver();  // What was admitted before it, and is over, must count as such.
  switch (EngineStatus now = status(); control.kind()) {
    case Kind::abort: agreement_.abort(channels_.bind(*control.channel), control.text); break;
    case Kind::close: closing_.close(channels_.bind(*control.channel)); break;
    case Kind::forget: Closing::adopt(*control.channel); break;
    default: (*control.call)(&now);
  }
  lifecycle_.answer(control);
  deliver_faults();
}

void Engine::complete(Request& request) {
  if (request.post_hook.is_linked()) point_to_point_.unpost(request);
  watchdog_.forget(request);
  if (request.run != nullptr) {
    meter_.note_collective(request);
    collectives_.retire(request);
  }
  // Nothing can be behind a message that no collective has found pending.
  if (request.indexed || is_collective(request.kind())) {
    overlaps_.remove(request);
    gates_.release_followers(request);
  }
  if (trace_.enabled()) trace_.record_end(request);
  lifecycle_.complete(request);
}

void Engine::dispatch(int peer, std::span<const std::byte> packet) {
  peers_.last_heard[peer] = context_.now;
  if (packet.empty()) {
    liveness_.note_expulsion(peer);
    if (liveness_.take_news()) review_losses();
  }
  for (Envelope envelope; !packet.empty() && !transport_.error && !peers_.is_lost(peer);) {
    if (!parse(packet, envelope)) return transport_.reject_packet(peer);
    if (!envelope.header.uncounted) --peers_.balance[peer];
    peers_.note(peer, envelope.header);
    deliver_faults();  // So no envelope meets a transfer that ought to have stopped.
    switch (envelope.header.verb) {
      using enum Verb;
      // clang-format off
      case eager: case rendezvous:
        if (envelope.header.collective) {
          collectives_.handle(peer, envelope);
        } else {
          point_to_point_.handle(peer, envelope);
        }
        break;
      case withdraw: point_to_point_.withdraw(peer, envelope); break;
      case ready: case fill: receiver_.handle(peer, envelope); break;
      case recall: case recalled: recalls_.handle(peer, envelope.header); break;
      case fetch: case pull: case receipt: case refuse: sender_.handle(peer, envelope); break;
      case credit: credit_.earn(peer, envelope.header.bytes); break;
      case question: case answer: watchdog_.handle(peer, envelope); break;
      case survey: case snapshot: survey_.handle(peer, envelope); break;
      case propose: case decline: case verdict: case fail: failures_.handle(peer, envelope); break;
      case hold: case held: case release: agreement_.handle(peer, envelope); break;
      case close: closing_.handle(peer, envelope.header); break;
      case ping: case pong: case lost: liveness_.handle(peer, envelope); break;
      case done: case drain: case balance: case bye: termination_.handle(peer, envelope.header); break;
      default: shutdown_.handle(peer, envelope);
        // clang-format on
    }
    if (liveness_.take_news()) review_losses();
  }
  deliver_faults();  // Nor a chunk that comes next.
}

Activity Engine::activity() const {
  const bool polls = !transport_.rings_doorbell() || !mpi_calls_.idle() || !trace_.idle() || !survey_.idle() ||
                     (peers_.leaving && !shutdown_.over());
  return {.busy = busy(),
          .moving = chunks_.on_the_wire() || !sender_.idle(),
          .collective = !collectives_.idle(),
          .ending = peers_.leaving && !shutdown_.over() && (shutdown_.ending() || !peers_.all_came),
          .since_opened = context_.now - lifecycle_.last_opened,
          .until_alarm = polls ? std::nullopt : std::optional(std::max(next_alarm() - context_.now, Time{}))};
}

void Engine::fail_everything(const Failure& failure) {
  outbox_.close();
  failures_.fail_everything(failure);
  deliver();
  trace_.poll(context_.now);
  lifecycle_.publish();
}

void Engine::stop_following() {
  channels_.each([this](ChannelState& channel) {
    for (Request& request : channel.live) {
      if (request.follows) lifecycle_.fail(request, Error(Errc::shutdown, "its `follows` outlasted the runtime"));
    }
  });
}

void Engine::record_unfinished(std::string_view outcome) {
  channels_.each_request([&](const Request& request) { trace_.record(request, outcome); });
  trace_.flush();
}

}  // namespace towline
