#pragma once

#include <functional>
#include <string>
#include <vector>

#include <boost/intrusive/parent_from_member.hpp>
#include <towline/comm.hpp>

#include "progress/request/channel.hpp"
#include "progress/request/gating.hpp"
#include "progress/request/states.hpp"
#include "progress/request/timer.hpp"
#include "progress/request/transfer.hpp"

namespace towline {

class Inbox;
struct Bucket;
struct CollectiveRequest;
struct EngineStatus;
struct MessageRequest;
struct Run;

/// One of a call's buffers.
struct Region {
  Memory memory{};
  std::size_t bytes = 0;
};

/// When each `Phase` began.
using PhaseTimes = std::array<Time, 4>;

/// One operation, and the state of its future, in one pooled allocation. This is the head that all kinds share, and
/// each family derives its own. It starts with one reader, the future, and the engine as its writer.
struct Request : detail::State {
  enum class Arrival : std::uint8_t {
    in_time,
    late,         ///< Shutdown had begun.
    turned_away,  ///< Shutdown was over, so no engine has it.
  };

  /// A request of the type that goes with the kind's family.
  static Request* make(Kind kind);
  static void* operator new(std::size_t bytes);
  static void operator delete(void* pointer) noexcept;
  static Request& of(Gating& part) { return *boost::intrusive::get_parent_from_member(&part, &Request::gating); }
  static Request& of(Timer& part) { return *boost::intrusive::get_parent_from_member(&part, &Request::timer); }

  [[nodiscard]] Kind kind() const { return signature.kind; }
  /// Null unless it is a send or a receive.
  MessageRequest* as_message();
  [[nodiscard]] const MessageRequest* as_message() const { return const_cast<Request*>(this)->as_message(); }
  /// Null unless it is a collective that has taken its place in its channel's order.
  CollectiveRequest* as_running();
  [[nodiscard]] const CollectiveRequest* as_running() const { return const_cast<Request*>(this)->as_running(); }

  [[nodiscard]] bool gated() const { return gating.closed(); }
  [[nodiscard]] bool needs_gpu() const { return in.memory.device || out.memory.device || gating.waits_for_gpu(); }
  [[nodiscard]] ChannelState& channel_state() const { return *channel->state; }
  [[nodiscard]] RequestState state() const { return state_.load(std::memory_order_relaxed); }
  /// Whether it is a receive with no message.
  [[nodiscard]] bool posted() const {
    const RequestState now = state();
    return now == RequestState::posted || now == RequestState::posted_gated;
  }
  [[nodiscard]] bool committed() const { return state() == RequestState::committed; }
  [[nodiscard]] bool draining() const {
    const RequestState now = state();
    return now == RequestState::draining || now == RequestState::cancelled_gated;
  }

  bool cancel() override;
  [[nodiscard]] EngineLock* engine_lock() const noexcept override { return lock; }
  /// Ends a request that the inbox did not take, on its submitter's thread.
  void turn_away(const Failure& reason);
  /// Raises its urgency, from any thread.
  void expedite(Urgency level);

  // Written by the submitter. The queue publishes them.
  Signature signature;
  std::string text;  ///< Goes with the signature.
  Channel* channel = nullptr;
  Inbox* inbox = nullptr;
  EngineLock* lock = nullptr;  ///< Unlike the inbox, it outlives the runtime.
  Region in;
  Region out;
  std::unique_ptr<Failure> refusal;  ///< It came after a close or a shutdown, and only waits for its predecessors.
  Borrowing borrowing;
  Arrival arrival = Arrival::in_time;
  bool needs_progress_thread = false;  ///< It calls MPI, or uses a GPU.

  // Each of these is one part's.
  std::uint32_t buffer_users = 0;  ///< `Lifecycle` counts the open transfers, or the MPI call.
  std::uint64_t serial = 0;        ///< `Lifecycle` numbers requests as it admits them.
  Hook live_hook;                  ///< Among its channel's requests.
  Hook wait_hook;                  ///< Among those that are due to advance, or the queued MPI calls.
  Gating gating;
  Timer timer;
  std::unique_ptr<PhaseTimes> phase_times;  ///< If there is a trace. The submitter writes the first.

 protected:
  Request() : State(1) {}

 private:
  friend class Lifecycle;
  using State::complete;
  using State::publish;

  void unwound() noexcept override;
  [[nodiscard]] bool may_have_predecessors() const;
  inline bool move_to(RequestState next);
  [[nodiscard]] bool make_ready();

  /// Only lifecycle.cpp writes it. It settles the race between `cancel` and the engine, and publishes that a receive
  /// which is posted again has let go of its buffer.
  std::atomic<RequestState> state_{RequestState::queued};
};

/// A send or a receive.
struct MessageRequest final : Request {
  MessageRequest() { transfer.request = this; }

  Transfer transfer;
  Status status;
  std::unique_ptr<detail::MessageStorage> storage;  ///< Of a receive that has no buffer.
  Hook post_hook;                                   ///< Among the receives of its `bucket`.
  Bucket* bucket = nullptr;
  std::uint64_t match = 0;   ///< Its channel's count of matches as this receive got its message.
  std::uint32_t number = 0;  ///< As in the `wire::Address` of a receive's message.
  bool indexed = false;      ///< `Overlaps` has noted its buffer.
};

struct CollectiveRequest final : Request {
  [[nodiscard]] wire::CollectiveCall call() const {
    return {
        .channel = channel->id, .sequence = sequence, .source = channel->rank, .signature = signature, .text = text};
  }

  std::size_t element_bytes = 1;    ///< 1 for opaque types, which are counted in bytes.
  std::size_t count = 0;            ///< As in the signature, but for the `_v` forms that of the undivided buffer.
  std::vector<std::size_t> counts;  ///< Those of `in`, then those of `out`, where the call has them.
  Kernel kernel = nullptr;
  std::uint64_t sequence = 0;  ///< In its channel.
  Run* run = nullptr;
  bool out_of_place = false;                     ///< It is of a kind that works in place, and yet reads `in`.
  alignas(8) std::array<std::byte, 8> number{};  ///< The buffer of an `all_reduce_value`.
  std::unique_ptr<detail::Storage> storage;      ///< That of an `all_gather_value`.
};

struct MpiCallRequest final : Request {
  const std::function<int(void* mpi_request)>* call = nullptr;
};

/// No operation, but an order to the engine, which takes its turn among them.
struct Command final : Request {
  const std::function<void(const EngineStatus&)>* look = nullptr;  ///< For `inspect`.
};

inline MessageRequest* Request::as_message() {
  return is_point_to_point(kind()) ? static_cast<MessageRequest*>(this) : nullptr;
}

inline CollectiveRequest* Request::as_running() {
  auto* collective = is_collective(kind()) ? static_cast<CollectiveRequest*>(this) : nullptr;
  return collective != nullptr && collective->run != nullptr ? collective : nullptr;
}

inline Request* Request::make(Kind kind) {
  Request* request = nullptr;
  switch (row_of(kind).family) {
    case Family::collective: request = new CollectiveRequest; break;
    case Family::mpi_call: request = new MpiCallRequest; break;
    case Family::control: request = new Command; break;
    default: request = new MessageRequest;
  }
  request->signature.kind = kind;
  return request;
}

using WaitList = List<Request, &Request::wait_hook>;

}  // namespace towline
