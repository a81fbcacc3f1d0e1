#pragma once

#include <functional>
#include <set>

#include "progress/operations/collectives.hpp"
#include "progress/reporting/meter.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {

Wait wait_of(const Request& request, const Context& context);

/// Asks every rank of the world for a snapshot of itself, and gives this rank's to those who ask.
class Survey {
 public:
  using Done = std::function<void(std::span<const Reply> replies)>;

  Survey(const Context& context, const Peers& peers, Outbox& outbox, Channels& channels, const Lifecycle& lifecycle,
         const Collectives& collectives, const Meter& meter)
      : context_(context),
        peers_(peers),
        outbox_(outbox),
        channels_(channels),
        lifecycle_(lifecycle),
        collectives_(collectives),
        meter_(meter) {}

  /// Calls `done` from `poll`, within `report_wait`. Those who ask meanwhile get the same replies.
  void ask(Done done);
  /// Takes a survey or a snapshot.
  void handle(int peer, const Envelope& envelope);
  void poll() {
    if (!idle() && (missing_ == 0 || context_.now - asked_ >= report_wait)) conclude();
  }
  /// Makes do with the replies that have come.
  void conclude();

  [[nodiscard]] bool idle() const { return askers_.empty(); }

 private:
  void put_question(int peer);
  [[nodiscard]] Snapshot snapshot() const;
  const std::string& packed_snapshot();

  const Context& context_;
  const Peers& peers_;
  Outbox& outbox_;
  Channels& channels_;
  const Lifecycle& lifecycle_;
  const Collectives& collectives_;
  const Meter& meter_;

  std::vector<Done> askers_;
  std::vector<Reply> replies_;
  std::set<int> owing_;  ///< They have a question open, perhaps an old one. A frozen rank thus gets no flood.
  int missing_ = 0;
  std::uint64_t round_ = 0;
  Time asked_{};
  std::string packed_;
  Time fresh_until_{};
};

}  // namespace towline
