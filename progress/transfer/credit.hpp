#pragma once

#include "progress/base/assert.hpp"
#include "progress/transport/outbox.hpp"

namespace towline {

/// Bounds the eager messages that a slow receiver must hold. A sender pays for each, and is repaid in batches.
class Credit {
 public:
  /// What a rank holds for all its peers together. With many, each gets a smaller share.
  static std::size_t total(const Config& config) { return 16 * config.credit_bytes; }
  /// What the record of a message counts for, or empty messages would be free.
  static constexpr std::size_t record_bytes = 256;

  Credit(const Context& context, Outbox& outbox)
      : outbox_(outbox),
        share_(std::min(context.config.credit_bytes, total(context.config) / context.size)),
        peers_(context.size, {share_}) {}

  [[nodiscard]] bool covers(int peer, std::size_t cost) const { return cost <= peers_[peer].left; }
  void spend(int peer, std::size_t cost) {
    TOWLINE_ASSERT(covers(peer, cost));
    peers_[peer].left -= cost;
  }
  void handle(int peer, const wire::Repayment& repayment) { peers_[peer].left += repayment.bytes; }
  /// This rank is done with a message from the peer.
  void repay(int peer, const wire::Body& message) {
    std::size_t& owed = peers_[peer].owed;
    owed += message.credit;
    if (message.eager() && owed >= share_ / 4) outbox_.post(peer, wire::Repayment{std::exchange(owed, 0)});
  }

 private:
  struct Account {
    std::size_t left = 0;
    std::size_t owed = 0;
  };

  Outbox& outbox_;
  std::size_t share_;
  std::vector<Account> peers_;
};

}  // namespace towline
