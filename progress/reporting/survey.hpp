#pragma once

#include "progress/membership/queries.hpp"
#include "progress/operations/collectives.hpp"
#include "progress/reporting/meter.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {

Wait wait_of(const Request& request, const Context& context);

/// Asks every rank of the world for a snapshot of itself, and gives this rank's to those who ask.
class Survey : Foundation {
 public:
  using Done = std::function<void(std::span<const Reply> replies)>;

  Survey(const Foundation& foundation, const Collectives& collectives, const Meter& meter)
      : Foundation(foundation), collectives_(collectives), meter_(meter) {}

  /// Calls `done` from `poll`, within `report_wait`. Those who ask meanwhile get the same replies.
  void ask(Done done);
  void handle(int peer, const wire::SnapshotQuestion& question);
  void handle(int peer, const wire::SnapshotPart& part);
  void poll() {
    if (!idle() && (queries_.at(0).complete() || context_.now - queries_.at(0).asked >= report_wait)) conclude();
  }
  /// Makes do with the replies that have come.
  void conclude();

  [[nodiscard]] bool idle() const { return askers_.empty(); }

 private:
  [[nodiscard]] Snapshot snapshot() const;
  const std::string& packed_snapshot();

  const Collectives& collectives_;
  const Meter& meter_;

  std::vector<Done> askers_;
  Queries<std::vector<Reply>> queries_{context_, peers_, outbox_, {.most_unanswered = 1}};  ///< Its one subject is 0.
  std::string packed_;
  Time fresh_until_{};
};

}  // namespace towline
