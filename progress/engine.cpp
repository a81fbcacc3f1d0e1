#include "progress/engine.hpp"

#include "progress/request/chain.hpp"
#include "progress/request/inbox.hpp"

namespace towline {

bool Engine::turn() {
  // What was just admitted leaves before its sends are completed, and before the poll, which may take a while.
  outbox_.flush();
  bool worked = gates_.poll();
  worked |= advance_woken();
  outbox_.flush();

  worked |= network_.transport.poll(listener_);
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
  deliver_faults();
  worked |= closing_.poll();
  termination_.poll();
  if (departure_.poll()) review_partings();
  if (shutdown_.is_due()) shutdown_.poll(has_disputes());
  worked |= advance_woken();
  worked |= chunks_.pump();
  worked |= sender_.pump();
  worked |= advance_woken();
  outbox_.flush();

  trace_.poll(context_.now);
  if (!context_.fatal_error) woke_someone_ |= lifecycle_.publish();
  return worked;
}

/// A request's faults go first, so none completes with a transfer running. Returns whether any had been woken.
bool Engine::advance_woken() {
  bool any = false;
  for (deliver_faults(); !lifecycle_.awake.empty(); deliver_faults()) {
    any = true;
    Request& request = take_front(lifecycle_.awake);
    if (!advance(request)) continue;
    if (request.draining() && !Lifecycle::take_verdict(request)) continue;
    if (!request.gated() || !await_predecessors(request)) complete(request);
  }
  return any;
}

/// Returns whether the request's own part is over, one way or the other.
bool Engine::advance(Request& request) {
  if (MessageRequest* message = request.as_message()) {
    const bool over = point_to_point_.advance(*message);
    if (!over && is_receive(request.kind())) watchdog_.watch_again(request);
    return over;
  }
  if (request.buffer_users > 0) return false;
  return request.as_running() == nullptr || collectives_.advance(*request.as_running());
}

/// For a request that is over though still gated. Returns whether it has any to wait for.
bool Engine::await_predecessors(Request& request) {
  request.gating.own_part_over = has_predecessors_left(request);
  if (!request.gating.own_part_over) return false;
  if (request.gating.behind == nullptr) request.gating.hook.unlink();
  watchdog_.watch_predecessors(request);
  return true;
}

void Engine::notice(detail::State& state) {
  auto& request = static_cast<Request&>(state);
  if (!request.live_hook.is_linked()) return;  // It has ended, or `admit` has yet to see it.
  if (request.gating.urgency != Urgency::none) {
    watchdog_.expedite(request);
    expedite_predecessors(request);
  }
  if (request.gating.own_part_over) lifecycle_.wake(request);
}

void Engine::review_losses() {
  failures_.review_losses();
  agreement_.review_losses();
  barrier_recovery_.review();
  shutdown_.review_losses();
}

void Engine::review_partings() {
  failures_.review_partings();
  agreement_.review_partings();
  barrier_recovery_.review();
  shutdown_.review_partings();
  liveness_.watch_successor();
}

void Engine::wind_down(const Fault& fault) {
  Request& request = *fault.request;
  if (MessageRequest* message = request.as_message()) point_to_point_.stop(*message, fault);
  if (CollectiveRequest* collective = request.as_running()) {
    collectives_.stop(*collective);
    if (fault.failure) failures_.raise(request.channel_state(), collective->sequence, *fault.failure);
  }
  watchdog_.watch_failing(request);
}

void Engine::admit(Request& request) {
  const Family family = row_of(request.kind()).family;
  if (family == Family::control) return run(static_cast<Command&>(request));
  if (request.state() == RequestState::cancelled) return take_cancelled(*request.as_message());
  if (context_.config.log_level == LogLevel::debug) log(request, "submitted");
  request.gating.behind = overlaps_.admit(channels_.bind(*request.channel), request);
  const bool admitted = lifecycle_.admit(request);
  if (request.gated()) gates_.watch(request);
  if (request.gating.urgency != Urgency::none) request.inbox->signals()->post(detail::Watch(request));
  if (!admitted) return;
  if (request.refusal || request.channel_state().use != ChannelState::Use::open) {
    lifecycle_.fail(request, request.refusal ? *request.refusal : closed_here(request));
    return;
  }
  switch (family) {
    case Family::send:
      if (point_to_point_.send(static_cast<MessageRequest&>(request))) return lifecycle_.wake(request);
      break;
    case Family::receive: point_to_point_.receive(static_cast<MessageRequest&>(request)); break;
    case Family::mpi_call: mpi_calls_.admit(static_cast<MpiCallRequest&>(request)); break;
    default:
      collectives_.admit(static_cast<CollectiveRequest&>(request));
      deliver_faults();
      shutdown_.check_members(request.channel_state());
  }
  watchdog_.watch(request);
  deliver_faults();
}

void Engine::take_cancelled(MessageRequest& request) {
  if (request.ready()) return complete(request);
  point_to_point_.unpost(request);
  lifecycle_.adopt_cancelled(request);
}

void Engine::run(Command& command) {
  advance_woken();  // What was admitted before it, and is over, must count as such.
  switch (command.kind()) {
    case Kind::greet:
      for (const int member : *command.channel->members) outbox_.greet(member);
      break;
    case Kind::abort: agreement_.abort(channels_.bind(*command.channel), command.text); break;
    case Kind::withdraw: liveness_.withdraw(command.text); break;
    case Kind::close: closing_.close(channels_.bind(*command.channel)); break;
    case Kind::forget: Closing::adopt(*command.channel); break;
    default: (*command.look)(status());
  }
  lifecycle_.complete(command);
  deliver_faults();
}

void Engine::complete(Request& request) {
  MessageRequest* message = request.as_message();
  if (message != nullptr && message->post_hook.is_linked()) point_to_point_.unpost(*message);
  watchdog_.forget(request);
  if (CollectiveRequest* collective = request.as_running()) {
    meter_.note_collective(*collective);
    collectives_.retire(*collective);
  }
  // Nothing can be behind a message that no collective has found pending.
  if (message != nullptr ? message->indexed : is_collective(request.kind())) {
    overlaps_.remove(request);
    gates_.release_followers(request);
  }
  if (trace_.enabled()) trace_.record_end(request);
  if (context_.config.log_level == LogLevel::debug) log(request, outcome_of(request));
  lifecycle_.complete(request);
}

void Engine::log(const Request& request, std::string_view event) const {
  context_.log.write(LogLevel::debug, fmt::format("at {}, {}: {}", seconds(context_.now), event, title(request)));
}

void Engine::take_packet(int peer, std::span<const std::byte> packet) {
  peers_.last_heard[peer] = context_.now;
  const auto take = [&]<class Envelope>(const Envelope& envelope, bool counted) {
    if (counted) --peers_.balance[peer];
    if (wire::IntroducesSender<Envelope>) peers_.meet(peer);
    dispatch(peer, envelope);
  };
  // With faults delivered in between, no envelope or chunk meets a transfer that ought to have stopped.
  for (deliver_faults(); !packet.empty() && !context_.fatal_error && !peers_.is_lost(peer); deliver_faults()) {
    if (!wire::read(packet, take)) context_.fatal_error.set_malformed_packet(peer);
  }
}

template <class Part, class Envelope>
concept Handles = requires(Part& part, const Envelope& envelope) {
  part.handle(0, envelope);
};

template <class Envelope, class... Parts>
static void pass_to_handler(int peer, const Envelope& envelope, Parts&... parts) {
  static_assert((int{Handles<Parts, Envelope>} + ...) == 1,
                "exactly one of the parts listed in Engine::dispatch must have handle(int, const Envelope&)");
  const auto offer = [&]<class Part>(Part& part) {
    if constexpr (Handles<Part, Envelope>) part.handle(peer, envelope);
  };
  (offer(parts), ...);
}

template <class Envelope>
void Engine::dispatch(int peer, const Envelope& envelope) {
  pass_to_handler(peer, envelope, credit_, sender_, receiver_, point_to_point_, collectives_, liveness_, survey_,
                  failures_, agreement_, barrier_recovery_, recalls_, watchdog_, termination_, departure_, shutdown_,
                  closing_);
}

Activity Engine::activity() const {
  const bool polls = !mpi_calls_.idle() || !trace_.idle() || !survey_.idle() || (peers_.leaving && !shutdown_.over());
  const Time alarm = next_alarm();
  const Time until_alarm = alarm == never ? never : std::max(alarm - context_.now, Time{});
  return {.busy = busy(),
          .moving = chunks_.on_the_wire() || !sender_.idle(),
          .collective = !collectives_.idle(),
          .ending = peers_.leaving && !shutdown_.over() && (shutdown_.nears_end() || !peers_.all_came),
          .since_opened = context_.now - lifecycle_.last_opened,
          .until_alarm = polls ? std::nullopt : std::optional(until_alarm)};
}

void Engine::fail_everything(const Failure& failure) {
  outbox_.close();
  failures_.fail_everything(failure);
  advance_woken();
  trace_.poll(context_.now);
  lifecycle_.publish();
}

void Engine::stop_following() {
  channels_.each([this](ChannelState& channel) {
    for (Request& request : channel.live) {
      if (request.gating.follows)
        lifecycle_.fail(request, Error(Errc::shutdown, "its `follows` outlasted the runtime"));
    }
  });
}

void Engine::record_unfinished(std::string_view outcome) {
  channels_.each_request([&](const Request& request) { trace_.record(request, outcome); });
  trace_.flush();
}

}  // namespace towline
