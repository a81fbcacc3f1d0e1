#pragma once

#include "progress/operations/gates.hpp"
#include "progress/operations/mpi_calls.hpp"
#include "progress/outcomes/watchdog.hpp"
#include "progress/reporting/status.hpp"
#include "progress/shutdown/closing.hpp"

namespace towline {

/// What the engine is doing, as far as its owner's sleep depends on it.
struct Activity {
  bool busy;          ///< It waits for something, as opposed to only answering its peers.
  bool moving;        ///< Chunks are on the wire.
  bool collective;    ///< One is pending, whose other ranks may be waiting for this one's next step.
  bool ending;        ///< Its shutdown waits only for answers.
  Time since_opened;  ///< Since a transfer last began.
  /// If all else that it waits for rings the doorbell: how long until its next alarm.
  std::optional<Time> until_alarm;
};

/// One rank's protocol. It composes the parts, lowest first, and turns them. It has no thread, and takes its time from
/// the context: its owner calls `admit` and `turn`.
class Engine {
 public:
  Engine(Context& context, Transport& transport, ClosedChannels& closed)
      : context_(context), transport_(transport), channels_(closed) {}

  void admit(Request& request);
  void notice(std::shared_ptr<Signal> signal) { gates_.notice(std::move(signal)); }
  /// Looks at a request whose urgency has risen, or whose predecessors have ended.
  void notice(detail::State& request);
  /// Does what can be done now, which is a few chunks' work at most. Returns whether there was any. Throws `Fatal`.
  bool turn();
  /// Begins shutdown, unless it has begun. The last request has been admitted.
  bool leave() {
    if (peers_.leaving) return false;
    shutdown_.leave();
    return true;
  }
  /// Whether shutdown is over. From then on it needs no transport, and only gives out the messages that it holds.
  [[nodiscard]] bool over() const { return shutdown_.over() && !busy(); }
  /// Whether a future that was waited for has become ready, since the last call.
  bool woke_someone() { return std::exchange(woke_someone_, false); }
  [[nodiscard]] Activity activity() const;
  /// When a timer next needs a turn.
  [[nodiscard]] Time next_alarm() const {
    return std::min(watchdog_.next_alarm(), shutdown_.over() ? never : liveness_.next_alarm());
  }
  [[nodiscard]] EngineStatus status() const {
    return {
        context_, channels_, lifecycle_.admitted, lifecycle_.pending, held_messages_.count(), liveness_.known_lost()};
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
    return lifecycle_.pending > 0 || !agreement_.idle() || !failures_.idle() || !outbox_.idle() || !sender_.idle() ||
           !survey_.idle();
  }
  void dispatch(int peer, std::span<const std::byte> packet);
  void deliver_faults() {
    for (; !lifecycle_.faults.empty(); lifecycle_.faults.pop_front()) wind_down(lifecycle_.faults.front());
  }
  [[gnu::cold]] void wind_down(const Fault& fault);
  bool deliver();
  [[gnu::cold]] void obey(Request& control);
  [[gnu::cold]] void take_cancelled(Request& request);
  [[gnu::cold]] void hurry(Request& request);
  bool trails(Request& request);
  [[gnu::cold]] void review_losses();
  void complete(Request& request);

  Context& context_;
  Transport& transport_;
  Peers peers_{context_};
  Outbox outbox_{context_, transport_, peers_};

  Channels channels_;
  Lifecycle lifecycle_{context_, channels_};

  Credit credit_{context_, outbox_};
  HeldMessages held_messages_{context_, credit_};
  Sender sender_{context_, transport_, outbox_, credit_, lifecycle_};
  Chunks chunks_{context_, transport_, peers_, outbox_, held_messages_, lifecycle_};
  Receiver receiver_{context_, transport_, outbox_, held_messages_, chunks_, lifecycle_};

  PointToPoint point_to_point_{context_, peers_, outbox_, channels_, lifecycle_, held_messages_, sender_, receiver_};
  Collectives collectives_{context_, transport_, peers_, channels_, lifecycle_, held_messages_, sender_, receiver_};
  Overlaps overlaps_{collectives_};
  MpiCalls mpi_calls_{transport_, lifecycle_};
  Gates gates_{lifecycle_, sender_, receiver_, point_to_point_, overlaps_};

  Trace trace_{context_.config.trace, context_.rank, context_.log};
  Liveness liveness_{context_, peers_, transport_, outbox_};
  Failures failures_{context_, peers_, outbox_, channels_, lifecycle_, point_to_point_, collectives_, liveness_};
  Agreement agreement_{context_, outbox_, channels_, collectives_, liveness_, failures_};
  Recalls recalls_{context_, outbox_, lifecycle_, held_messages_, point_to_point_, liveness_};
  Meter meter_{context_};
  Survey survey_{context_, peers_, outbox_, channels_, lifecycle_, collectives_, meter_};
  Inquiries inquiries_{context_, peers_, outbox_, channels_, held_messages_, sender_, collectives_};
  Watchdog watchdog_{context_, lifecycle_, point_to_point_, liveness_, inquiries_,
                     recalls_, agreement_, survey_,         trace_};
  Termination termination_{context_, peers_, outbox_, liveness_};
  Shutdown shutdown_{context_,        peers_,       outbox_,   channels_, lifecycle_,
                     point_to_point_, collectives_, liveness_, failures_, termination_};
  Closing closing_{outbox_, channels_, point_to_point_, collectives_, failures_, shutdown_};

  const Transport::Deliver dispatch_ = [this](int peer, std::span<const std::byte> packet) { dispatch(peer, packet); };
  bool woke_someone_ = false;
};

}  // namespace towline
