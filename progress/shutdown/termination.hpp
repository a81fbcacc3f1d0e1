#pragma once

#include "progress/membership/queries.hpp"
#include "progress/shutdown/ending.hpp"

namespace towline {

/// The end of shutdown in an MPI world, over the world's tree. Once every rank is done, all stop sending, and add up
/// the envelopes that they have sent and heard. They do that again until the two sums meet: nothing is in flight then.
/// The pause before each recount grows, since only a stalled link keeps the sums apart for long.
///
/// Lost ranks are left out of the tree and the sums. With each loss it starts again, and ignores the words of ranks
/// that have yet to hear of it.
class Termination final : public Ending {
 public:
  Termination(const Context& context, Peers& peers, Outbox& outbox)
      : context_(context), peers_(peers), outbox_(outbox) {}

  void finish() override;
  void handle(int peer, const wire::Done& done);
  void handle(int peer, const wire::Drain& drain);
  void handle(int peer, const wire::Balance& balance);
  void handle(int peer, wire::Bye bye);
  void review_losses() override;
  /// The children that have yet to report, or else the parent. While counts keep coming, also every peer to or from
  /// which an envelope may be stuck.
  [[nodiscard]] std::vector<int> awaited() const override;
  void poll() {
    if (context_.now >= recount_at_) start_count();
  }
  [[nodiscard]] Time next_alarm() const { return recount_at_; }

 private:
  [[nodiscard]] int parent_of(int rank) const;
  [[nodiscard]] std::uint64_t own_balance() const;
  bool is_current(int peer, std::uint64_t losses);
  void report_done();
  void start_count();
  void report_balance();
  [[nodiscard]] std::vector<int> awaited_in_tree() const;

  const Context& context_;
  Peers& peers_;
  Outbox& outbox_;
  int root_ = 0;
  std::vector<int> children_ = context_.tree.children(context_.rank, context_.size);
  std::set<int> working_children_{children_.begin(), children_.end()};
  Queries<std::uint64_t> balances_{context_, peers_, outbox_};  ///< Adds up the children's. Its one subject is 0.
  wire::QueryId parents_query_;
  Time counted_at_{};        ///< When the last count reached this rank.
  Time recount_at_ = never;  ///< On the root.
};

}  // namespace towline
