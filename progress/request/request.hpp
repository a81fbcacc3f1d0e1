#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include <boost/intrusive/set_hook.hpp>
#include <towline/comm.hpp>

#include "progress/base/time.hpp"
#include "progress/request/channel.hpp"
#include "progress/request/signal.hpp"
#include "progress/request/states.hpp"
#include "progress/request/transfer.hpp"

namespace towline {

class Inbox;
struct Bucket;
struct Run;

using PhaseTimes = std::array<Time, 4>;

/// One operation, and the state of its future, in one pooled allocation. It starts with one reader, the future, and
/// the engine as its writer. Its state changes in lifecycle.cpp alone.
struct Request final : detail::State {
  Request() : State(1) {}
  static void* operator new(std::size_t bytes);
  static void operator delete(void* pointer) noexcept;

  [[nodiscard]] Kind kind() const { return signature.kind; }
  [[nodiscard]] bool waits_for_gpu() const { return gates[0] != nullptr; }
  /// Whether it may not touch its buffers yet.
  [[nodiscard]] bool gated() const { return waits_for_gpu() || follows != nullptr || behind != nullptr; }
  [[nodiscard]] bool needs_gpu() const { return in.device != nullptr || out.device != nullptr || waits_for_gpu(); }
  [[nodiscard]] ChannelState& channel_state() const { return *channel->state; }
  [[nodiscard]] RequestState state() const { return state_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool posted() const { return is_among(state(), sources_of(RequestState::cancelled)); }
  [[nodiscard]] bool committed() const { return state() == RequestState::committed; }
  [[nodiscard]] bool draining() const {
    const RequestState now = state();
    return now == RequestState::draining || now == RequestState::withdrawn;
  }

  bool cancel() override;
  /// Ends a request that the inbox did not take, on its submitter's thread.
  void turn_away(const Failure& reason);
  /// Raises its urgency, from any thread.
  void urge(Urgency level);

  // Written by the submitter. The queue publishes them.
  Signature signature;
  std::string text;  ///< Goes with the signature.
  Channel* channel = nullptr;
  Inbox* inbox = nullptr;
  Memory in;
  Memory out;
  std::size_t in_bytes = 0;
  std::size_t out_bytes = 0;
  std::size_t element_bytes = 1;  ///< 1 for opaque types, which are counted in bytes.
  std::size_t count = 0;          ///< As in the signature, but for the `_v` forms that of the undivided buffer.
  Kernel kernel = nullptr;
  std::vector<std::size_t> counts;  ///< Those of `in`, then those of `out`, where the call has them.
  Time timeout = never;
  bool listens = false;                         ///< A receive that may stay unmatched for hours, with no report.
  bool late = false;                            ///< It came after shutdown had begun.
  bool turned_away = false;                     ///< No engine has it.
  bool borrows = false;                         ///< It uses buffers that the program keeps alive, or follows what does.
  bool follows_operations = false;              ///< Its `follows` is an operation's future, or a `when_all`'s.
  std::uint8_t exceptions_at_start = 0;         ///< Those that were unwinding as it was submitted.
  std::atomic<Urgency> urgency{Urgency::none};  ///< Any thread raises it later. It publishes nothing.
  std::unique_ptr<Failure> refusal;             ///< It came after `Comm::close`, and only waits for its predecessors.
  std::shared_ptr<Signal> follows;              ///< Until that has come.
  std::array<GatePtr, 3> gates;                 ///< Those that have not fired, first in the array.
  const std::function<int(void*)>* call = nullptr;  ///< For `mpi_call` and `inspect`.

  // The progress thread's.
  std::uint64_t serial = 0;
  std::uint64_t sequence = 0;  ///< Of a collective, in its channel.
  Time start{};
  Time moved{};                         ///< When a chunk of it last started or ended.
  std::unique_ptr<PhaseTimes> entered;  ///< When each phase began, if there is a trace. The submitter writes the first.
  Message message;                      ///< The future's value.
  Transfer transfer;                    ///< Of a send or receive.
  Run* run = nullptr;                   ///< Of a collective.
  Hook live_hook;                       ///< Among its channel's requests.
  Hook gate_hook;                       ///< Among the `followers` of another, and then among those that wait for a GPU.
  Request* behind = nullptr;            ///< The earlier operation on its buffers that it waits for now.
  List<Request, &Request::gate_hook> followers;  ///< Those that are behind it.
  Hook wait_hook;                                ///< Among the MPI calls, or those due to advance.
  Hook post_hook;                                ///< Among the receives of its `bucket`.
  Bucket* bucket = nullptr;
  std::uint64_t match = 0;  ///< Its channel's `matches` as this receive got its message.
  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> alarm_hook;
  Hook young_hook;  ///< Among those too young to need an alarm.
  Time alarm{};
  std::uint32_t open = 0;  ///< The transfers, or the MPI call, that refer to its buffers.
  bool trails = false;     ///< Its own part is over, and it waits for its predecessors.
  bool indexed = false;    ///< A message whose buffer `Overlaps` has noted.
  /// What the watchdog has done about it so far.
  enum class Lateness : std::uint8_t { unnoticed, asked_about, reported } lateness = Lateness::unnoticed;

 private:
  friend class Lifecycle;
  using State::complete;
  using State::publish;

  void unwound() noexcept override;
  [[nodiscard]] bool may_have_predecessors() const;
  inline bool move_to(RequestState next);
  [[nodiscard]] bool make_ready();

  /// Settles the race between `cancel` and the engine. It publishes that a receive which is posted again has let go
  /// of its buffer.
  std::atomic<RequestState> state_{RequestState::queued};
};

using GateList = List<Request, &Request::gate_hook>;
using WaitList = List<Request, &Request::wait_hook>;

}  // namespace towline
