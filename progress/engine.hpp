#pragma once

#include "progress/operations/gates.hpp"
#include "progress/operations/mpi_calls.hpp"
#include "progress/outcomes/barrier_recovery.hpp"
#include "progress/outcomes/watchdog.hpp"
#include "progress/reporting/status.hpp"
#include "progress/shutdown/closing.hpp"
#include "progress/shutdown/departure.hpp"
#include "progress/shutdown/termination.hpp"

namespace towline {

/// What the engine is doing, as far as its owner's sleep depends on it.
struct Activity {
  bool busy;          ///< It waits for something, as opposed to only answering its peers.
  bool moving;        ///< Chunks are on the wire.
  bool collective;    ///< One is pending, whose other ranks may be waiting for this one's next step.
  bool ending;        ///< Its shutdown waits only for answers.
  Time since_opened;  ///< Since a transfer last began.
  /// How long until its next alarm, unless it has more than its transport to poll.
  std::optional<Time> until_alarm;
};

/// All that an engine sees of the network.
struct Network {
  Transport& transport;
  shm::Slots& slots;
  MpiRequests* mpi = nullptr;  ///< Null if it does not run on MPI.
};

/// One rank's protocol. It composes the parts, lowest first, and turns them. It has no thread, and takes its time from
/// the context: its owner calls `admit` and `turn`.
class Engine {
 public:
  Engine(Context& context, const Network& network, ClosedChannels& closed)
      : context_(context), network_(network), channels_(closed) {}

  void admit(Request& request);
  /// Sends what has been admitted, ahead of the next turn.
  void flush() { outbox_.flush(); }
  void notice(std::shared_ptr<Signal> signal) { gates_.notice(std::move(signal)); }
  /// Looks at a request whose urgency has risen, or whose predecessors have ended.
  void notice(detail::State& request);
  /// Does what can be done now, which is a few chunks' work at most. Returns whether there was any. Throws `Fatal`.
  bool turn();
  /// Begins shutdown, unless it has begun. The last request has been admitted.
  bool leave(Exit exit = Exit::orderly) {
    if (peers_.leaving) return false;
    shutdown_.leave(exit);
    return true;
  }
  /// Whether shutdown is over. From then on it needs no transport, and only gives out the messages that it holds.
  [[nodiscard]] bool over() const { return shutdown_.over() && !busy(); }
  /// Whether a future that was waited for has become ready, since the last call.
  bool woke_someone() { return std::exchange(woke_someone_, false); }
  [[nodiscard]] bool needs_progress_thread() const { return lifecycle_.pending_on_progress_thread > 0; }
  [[nodiscard]] Activity activity() const;
  /// When a timer next needs a turn.
  [[nodiscard]] Time next_alarm() const {
    if (shutdown_.over()) return watchdog_.next_alarm();
    return std::min({watchdog_.next_alarm(), liveness_.next_alarm(), termination_.next_alarm()});
  }
  [[nodiscard]] EngineStatus status() const {
    return {.context = context_,
            .peers = peers_,
            .channels = channels_,
            .admitted = lifecycle_.admitted,
            .pending = lifecycle_.pending,
            .messages_held = held_messages_.count(),
            .lost = liveness_.known_lost()};
  }
  /// Asks every rank how it is. A later turn calls `done`.
  void survey(Survey::Done done) { survey_.ask(std::move(done)); }

  /// Completes, with no help from the transport, every request whose buffers are free.
  void fail_everything(const Failure& failure);
  /// For after shutdown, when no handle is left: fails the receives that still wait for a future.
  void stop_following();
  /// Writes out the trace, with what is still pending.
  void record_unfinished(std::string_view outcome);
  /// The last call. It frees the messages that nobody took, and warns of them.
  void drop_untaken() { shutdown_.drop_untaken(); }
  /// Asserts the invariants that take a walk over all the requests.
  void audit() const;

 private:
  [[nodiscard]] bool busy() const {
    return lifecycle_.pending > 0 || has_disputes() || !outbox_.idle() || !sender_.idle() || !survey_.idle();
  }
  [[nodiscard]] bool has_disputes() const {
    return !agreement_.idle() || !failures_.idle() || !barrier_recovery_.idle();
  }
  void take_packet(int peer, std::span<const std::byte> packet);
  template <class Envelope>
  void dispatch(int peer, const Envelope& envelope);
  /// Has the parts act on the losses and the faults that have been found. Until then, nothing else may happen.
  void deliver_faults() {
    if (liveness_.take_news()) review_losses();
    for (; !lifecycle_.faults.empty(); lifecycle_.faults.pop_front()) wind_down(lifecycle_.faults.front());
  }
  [[gnu::cold]] void review_losses();
  [[gnu::cold]] void review_partings();
  [[gnu::cold]] void wind_down(const Fault& fault);
  bool advance_woken();
  bool advance(Request& request);
  bool await_predecessors(Request& request);
  void complete(Request& request);
  [[gnu::cold]] void run(Command& command);
  [[gnu::cold]] void take_cancelled(MessageRequest& request);
  [[gnu::cold]] void log(const Request& request, std::string_view event) const;

  Context& context_;
  const Network network_;
  Peers peers_{context_};
  Outbox outbox_{context_, network_.transport, peers_};
  Channels channels_;
  Lifecycle lifecycle_{context_, channels_};
  const Foundation foundation_{context_, peers_, outbox_, channels_, lifecycle_};

  Credit credit_{context_, outbox_};
  HeldMessages held_messages_{context_, credit_};
  Sender sender_{foundation_, network_.transport, network_.slots, credit_};
  Chunks chunks_{foundation_, network_.transport, network_.slots, held_messages_};
  Receiver receiver_{foundation_, held_messages_, chunks_};

  PointToPoint point_to_point_{foundation_, held_messages_, sender_, receiver_};
  Collectives collectives_{foundation_, network_.slots, held_messages_, sender_, receiver_};
  Overlaps overlaps_{collectives_};
  MpiCalls mpi_calls_{foundation_, network_.mpi};
  Gates gates_{foundation_, sender_, receiver_, point_to_point_, overlaps_};

  Liveness liveness_{context_, peers_, network_.transport, outbox_};

  Trace trace_{context_.config.trace, context_.rank, context_.log, context_.processes};
  Meter meter_{context_};
  Survey survey_{foundation_, collectives_, meter_};
  Inquiries inquiries_{foundation_, held_messages_, sender_, collectives_};
  LateReports late_reports_{context_, channels_, survey_, trace_};

  Failures failures_{foundation_, point_to_point_, collectives_};
  Agreement agreement_{foundation_, collectives_, failures_};
  BarrierRecovery barrier_recovery_{foundation_, collectives_};
  Recalls recalls_{foundation_, held_messages_, point_to_point_};
  Watchdog watchdog_{foundation_, point_to_point_, liveness_, inquiries_, late_reports_, recalls_, agreement_};

  Termination termination_{context_, peers_, outbox_};
  Departure departure_{foundation_, network_.transport, chunks_};
  Ending& ending_ = context_.joined ? static_cast<Ending&>(departure_) : termination_;
  Shutdown shutdown_{foundation_, point_to_point_, collectives_, failures_, ending_};
  Closing closing_{foundation_, point_to_point_, collectives_, failures_, shutdown_};

  const Transport::Listener listener_{
      .on_packet = [this](int peer, std::span<const std::byte> packet) { take_packet(peer, packet); },
      .on_expulsion = [this](int peer) { liveness_.note_expulsion(peer); },
      .on_breakage = [this](int peer, Breakage breakage) { liveness_.note_breakage(peer, breakage); }};
  bool woke_someone_ = false;
};

}  // namespace towline
