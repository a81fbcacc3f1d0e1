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
  static std::size_t cost_of(const Envelope& eager) { return eager.header.bytes + eager.text.size() + record_bytes; }

  Credit(const Context& context, Outbox& outbox)
      : outbox_(outbox),
        share_(std::min(context.config.credit_bytes, total(context.config) / context.size)),
        peers_(context.size, {share_}) {}

  [[nodiscard]] bool covers(int peer, const Envelope& eager) const { return cost_of(eager) <= peers_[peer].left; }
  void spend(int peer, const Envelope& eager) {
    TOWLINE_ASSERT(covers(peer, eager));
    peers_[peer].left -= cost_of(eager);
  }
  void earn(int peer, std::size_t bytes) { peers_[peer].left += bytes; }
  /// This rank is done with a message from the peer.
  void repay(int peer, const Envelope& message) {
    std::size_t& owed = peers_[peer].owed;
    if (message.header.verb != Verb::eager || (owed += cost_of(message)) < share_ / 4) return;
    outbox_.post(peer, {{.verb = Verb::credit, .bytes = std::exchange(owed, 0)}});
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
