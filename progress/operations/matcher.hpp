#pragma once

#include <memory_resource>
#include <unordered_map>

#include "progress/base/hash.hpp"
#include "progress/request/channel_state.hpp"

namespace towline {

/// Finds the receives and messages that are each other's oldest fit, in constant time whatever the wildcards.
///
/// A receive waits in the one bucket of its pattern. A message waits in one bucket for each use of wildcards that its
/// channel has seen, so programs pay only for the wildcards they use.
///
/// A pair that a timeout could still undo stays in its buckets. Whatever would match otherwise after that waits behind
/// it, so the order comes out as if the end that rolled back had never been submitted.
class Matcher {
 public:
  explicit Matcher(std::pmr::memory_resource& memory) : buckets_(&memory) {}

  // Each takes its place in the order, unless it has it still.
  void add(MessageRequest& receive);
  void add(ChannelState& channel, HeldMessage& message);

  void remove(MessageRequest& receive);
  void remove(ChannelState& channel, HeldMessage& message);
  /// Has `next` look at the bucket again.
  void recheck(Bucket& bucket);
  /// A bucket whose first receive is posted, and either has no message or pairs with the first. Null if none is left.
  Bucket* next();
  /// The oldest receive that fits this message, or null.
  MessageRequest* find_receive(ChannelState& channel, const wire::Address& message);

 private:
  Bucket& bucket(ChannelState& channel, int pattern, int source, int tag);
  void link(ChannelState& channel, HeldMessage& held, int pattern);
  void recheck(ChannelState& channel, int source, int tag);

  std::pmr::unordered_map<Key, Bucket, KeyHash> buckets_;
  List<Bucket, &Bucket::hook> due_;
  std::size_t sweep_at_ = 0;
  Key recent_key_;
  Bucket* recent_ = nullptr;  ///< Messages come in runs with one key.
};

}  // namespace towline
