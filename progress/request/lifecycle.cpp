#include "progress/request/lifecycle.hpp"

#include "progress/base/assert.hpp"
#include "progress/request/chain.hpp"
#include "progress/request/inbox.hpp"
#include "progress/request/report.hpp"

namespace towline {

[[noreturn, gnu::cold]] static void illegal_move(RequestState from, RequestState to) {
  assertion_failed(fmt::format("no move from {} to {}", row_of(from).name, row_of(to).name).c_str(), __FILE_NAME__,
                   __LINE__);
}

/// The one place where a state is written, but for `cancel`, which is its only rival.
[[gnu::always_inline]] inline bool Request::move_to(RequestState next) {
  RequestState current = state();
  if (!is_among(current, sources_of(next))) [[unlikely]] {
    if (current == RequestState::cancelled || current == RequestState::cancelled_in_queue) return false;
    illegal_move(current, next);
  }
  if (!is_among(current, sources_of(RequestState::cancelled) | sources_of(RequestState::cancelled_in_queue))) {
    state_.store(next, std::memory_order_release);
  } else if (!state_.compare_exchange_strong(current, next, std::memory_order_acq_rel)) {
    return false;
  }
  if (move_observer != nullptr) [[unlikely]]
    move_observer(current, next);
  return true;
}

/// The one way to a ready future. Returns whether `notify` must follow.
bool Request::make_ready() {
  TOWLINE_ASSERT(buffer_users == 0 && as_running() == nullptr && !ready());
  if (const MessageRequest* message = as_message())
    TOWLINE_ASSERT(!message->transfer.open && message->transfer.chunks == 0);
  return publish();
}

bool Request::cancel() {
  if (!is_point_to_point(kind()) || ready()) return false;
  if (is_inherited(*this)) refuse_forked_child();
  RequestState current = state();
  RequestState next{};
  do {
    next = current == RequestState::queued ? RequestState::cancelled_in_queue : RequestState::cancelled;
    if (current == RequestState::cancelled_in_queue || !row_of(current).may_become(next)) return false;
  } while (!state_.compare_exchange_weak(current, next, std::memory_order_acq_rel));
  if (move_observer != nullptr) move_observer(current, next);
  error = std::make_exception_ptr(Error(Errc::cancelled, describe(signature, text) + " was cancelled"));
  const bool free = current == RequestState::posted || !may_have_predecessors();
  if (free && make_ready()) notify();
  inbox->push_cancelled(*this);
  return true;
}

bool Request::may_have_predecessors() const {
  const bool has_buffer = in.bytes > 0 || out.bytes > 0;
  return gating.follows_operations || (has_buffer && channel->pending_collectives.load(std::memory_order_acquire) != 0);
}

void Request::turn_away(const Failure& reason) {
  arrival = Arrival::turned_away;
  gating.gates = {};
  error = std::make_exception_ptr(Error(reason.code, reason.text));
  move_to(RequestState::done);
  const auto end = [this] {
    if (make_ready()) notify();
    release();
  };
  detail::State* predecessors = gating.follows ? gating.follows->operations_ended() : nullptr;
  if (predecessors != nullptr && !predecessors->ready()) return when_ready(*predecessors, end);
  gating.follows.reset();
  end();
}

void Request::expedite(Urgency level) {
  Urgency current = gating.urgency.load();
  do {
    if (current >= level) return;
  } while (!gating.urgency.compare_exchange_weak(current, level));
  if (arrival == Arrival::turned_away) {
    expedite_predecessors(*this);
  } else {
    Inbox::ask_to_look_at(*this);
  }
}

void Request::unwound() noexcept {
  if (!borrowing.is_unwound() || is_inherited(*this)) return;
  expedite(Urgency::unwound);
  if (!runs_an_engine()) wait(never);
}

[[gnu::cold, gnu::noinline]] static void note_phase(Request& request, Phase phase) {
  if (phase == Phase::failing || !request.phase_times) return;
  Time& entered = request.phase_times->at(static_cast<std::size_t>(phase));
  if (entered == Time{}) entered = wall_now();
}

[[gnu::always_inline]] inline bool Lifecycle::move(Request& request, RequestState next) {
  if (!request.move_to(next)) return false;
  if (traced_) note_phase(request, row_of(next).phase);
  return true;
}

bool Lifecycle::admit(Request& request) {
  ChannelState& channel = channels_.bind(*request.channel);
  channel.live.push_back(request);
  if (is_collective(request.kind())) ++channel.collectives.live;
  request.serial = ++admitted;
  request.timer.start = context_.now;
  ++pending;
  if (request.needs_progress_thread) ++pending_on_progress_thread;
  ++context_.counters.submitted;

  using enum RequestState;
  const bool receives = is_receive(request.kind());
  if (request.gated() && move(request, receives ? posted_gated : gated)) return true;
  if (!request.gated() && (receives ? move(request, posted) : move(request, waiting))) return true;
  move(request, cancelled);
  return false;
}

bool Lifecycle::match(MessageRequest& receive) {
  receive.match = ++receive.channel_state().matching.matches;
  return receive.gated() ? move(receive, RequestState::gated) : move(receive, RequestState::waiting);
}

void Lifecycle::unmatch(MessageRequest& receive) { move(receive, RequestState::unmatching); }

void Lifecycle::post_again(MessageRequest& receive) {
  move(receive, receive.gated() ? RequestState::posted_gated : RequestState::posted);
}

void Lifecycle::start_moving(Request& request) {
  if (row_of(request.state()).phase < Phase::moving) move(request, RequestState::moving);
}

void Lifecycle::ungate(Request& request) {
  TOWLINE_ASSERT(!request.gated());
  // Its peer can move it on while it is gated: a sender by rolling back, and a receiver by turning it down.
  if (request.state() == RequestState::unmatching || request.committed()) return;
  move(request, request.state() == RequestState::gated ? RequestState::waiting : RequestState::posted);
}

void Lifecycle::commit(Request& request) {
  MessageRequest* message = request.as_message();
  if (message == nullptr || request.committed() || request.draining()) return;
  move(request, RequestState::committed);
  if (message->post_hook.is_linked()) wake(request);  // The receives behind it may now match.
}

bool Lifecycle::fail(Request& request, std::optional<Failure> failure) {
  if (request.draining()) return true;
  request.wait_hook.unlink();
  if (request.gating.behind == nullptr) request.gating.hook.unlink();
  request.timer.stop();
  if (!move(request, RequestState::draining)) return false;
  if (failure && request.as_running() == nullptr)
    request.error = std::make_exception_ptr(Error(failure->code, failure->text));
  faults.push_back({&request, std::move(failure)});
  wake(request);
  return true;
}

bool Lifecycle::fail(Request& request, const Error& on_this_rank) {
  return fail(request, failed_here(request, on_this_rank));
}

void Lifecycle::time_out(Request& message, Failure failure) {
  if (!message.draining() && fail(message, std::move(failure))) faults.back().rolls_back = true;
}

void Lifecycle::open(Transfer& transfer) {
  TOWLINE_ASSERT(!transfer.open && !transfer.request->posted() && !transfer.request->draining());
  transfer.open = true;
  last_opened = context_.now;
  begin_use(*transfer.request);
}

void Lifecycle::close(Transfer& transfer) {
  TOWLINE_ASSERT(transfer.open && transfer.over() && transfer.held == nullptr && !transfer.hook.is_linked());
  transfer.open = false;
  end_use(*transfer.request);
}

void Lifecycle::end_use(Request& request) {
  TOWLINE_ASSERT(request.buffer_users > 0);
  if (--request.buffer_users == 0) wake(request);
}

bool Lifecycle::take_verdict(Request& request) {
  if (request.error) return true;
  const auto& verdict = request.channel_state().failure.verdict;
  if (verdict) request.error = std::make_exception_ptr(Error(verdict->code, verdict->text));
  return verdict != nullptr;
}

void Lifecycle::adopt_cancelled(Request& request) {
  move(request, RequestState::cancelled_gated);
  if (request.gating.behind == nullptr) request.gating.hook.unlink();
  wake(request);
}

void Lifecycle::complete(Request& request) {
  const bool cancelled = request.state() == RequestState::cancelled;
  TOWLINE_ASSERT(cancelled || request.draining() == (request.error != nullptr));
  std::uint64_t& counter = cancelled || request.draining() ? context_.counters.failed : context_.counters.succeeded;
  ++counter;
  --pending;
  if (request.needs_progress_thread) --pending_on_progress_thread;
  move(request, RequestState::done);
  if (const MessageRequest* message = request.as_message()) TOWLINE_ASSERT(!message->post_hook.is_linked());
  request.live_hook.unlink();
  if (is_collective(request.kind())) {
    --request.channel_state().collectives.live;
    request.channel->pending_collectives.fetch_sub(1, std::memory_order_release);
  }
  channels_.review(request.channel_state());
  request.gating.hook.unlink();
  request.wait_hook.unlink();
  if (request.gating.waits_for_gpu()) request.gating.gates = {};
  if (request.gating.follows) std::exchange(request.gating.follows, nullptr)->request = nullptr;
  if (cancelled) {
    request.release();
  } else {
    completed_.push_back(&request);
  }
}

void Lifecycle::complete(Command& command) {
  ++admitted;
  move(command, RequestState::done);
  completed_.push_back(&command);
}

/// Futures become ready together, and only then is anyone woken: a woken thread may take this thread's core, and should
/// find all its results there.
bool Lifecycle::publish() {
  std::size_t awaited = 0;
  for (Request* request : completed_) {
    if (request->make_ready()) {
      completed_[awaited++] = request;
    } else {
      request->release();
    }
  }
  for (Request* request : std::span(completed_).first(awaited)) {
    request->notify();
    request->release();
  }
  completed_.clear();
  return awaited > 0;
}

void Lifecycle::fail_unpublished_sends(const Failure& failure) {
  for (Request* request : completed_) {
    if (request->kind() != Kind::send || request->error) continue;
    request->error = std::make_exception_ptr(Error(failure.code, failure.text));
  }
}

}  // namespace towline
