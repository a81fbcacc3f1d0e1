#pragma once

#include <deque>
#include <optional>

#include "progress/base/context.hpp"
#include "progress/request/channels.hpp"

namespace towline {

/// A request that has begun to drain, and whose transfers are yet to be stopped.
struct Fault {
  Request* request;
  std::optional<Failure> failure;  ///< None if its channel failed first, or its own `error` says all.
  bool rolls_back = false;         ///< A send's or a receive's own time ran out, so the other end goes on waiting.
};

/// Takes requests from state to state, for all the parts. It is also their only way upward: a part that fails or wakes
/// a request merely queues it here, and the engine's turn does the rest. So no part is entered from inside itself.
class Lifecycle {
 public:
  Lifecycle(Context& context, Channels& channels) : context_(context), channels_(channels) {}

  // The moves. Those that return a bool give false, and change nothing, if `cancel` came first.

  bool admit(Request& request);
  /// Gives a receive a message. It cannot be cancelled while it has one.
  bool match(MessageRequest& receive);
  void unmatch(MessageRequest& receive);
  void post_again(MessageRequest& receive);
  void ungate(Request& request);
  void start_moving(Request& request);
  /// A message has passed the point at which this end could roll back. A collective's transfers have no such point.
  void commit(Request& request);
  /// The first failure counts. That of a collective fails its channel, whose report it then gets. So does a
  /// request with no `failure` and no `error`.
  [[gnu::cold]] bool fail(Request& request, std::optional<Failure> failure = {});
  [[gnu::cold]] bool fail(Request& request, const Error& on_this_rank);
  [[gnu::cold]] void time_out(Request& message, Failure failure);
  /// For a request that has failed. If it has no error it gets its channel's report. Returns false if that has yet to
  /// come.
  static bool take_verdict(Request& request);
  /// For a cancelled request whose future `cancel` has left to the engine.
  void adopt_cancelled(Request& request);
  void complete(Request& request);
  void complete(Command& command);
  /// Makes the futures of the completed requests ready. Returns whether anyone was waiting for one.
  bool publish();
  /// For sends that completed in a packet which will never leave.
  void fail_unpublished_sends(const Failure& failure);

  // What refers to a request's buffers. When the last lets go, the request wakes.

  void open(Transfer& transfer);
  void close(Transfer& transfer);
  static void begin_use(Request& request) { ++request.buffer_users; }
  void end_use(Request& request);

  /// Has this turn look at the request again.
  void wake(Request& request) {
    if (!request.wait_hook.is_linked()) awake.push_back(request);
  }

  std::deque<Fault> faults;
  WaitList awake;
  std::uint64_t admitted = 0;
  std::uint64_t pending = 0;
  std::uint64_t pending_on_progress_thread = 0;  ///< Those of them that need it.
  Time last_opened{};                            ///< When a transfer last began.

 private:
  inline bool move(Request& request, RequestState next);

  Context& context_;
  Channels& channels_;
  const bool traced_ = !context_.config.trace.empty();
  std::vector<Request*> completed_;
};

}  // namespace towline
