#include "progress/operations/matcher.hpp"

namespace towline {
namespace {

// A pattern is the set of wildcards in a receive.
constexpr int wild_source = 1;
constexpr int wild_tag = 2;
constexpr int wild_both = wild_source | wild_tag;

Key key_of(const ChannelState& channel, int pattern, int source, int tag) {
  const auto high = static_cast<std::uint32_t>((pattern & wild_source) != 0 ? any_source : source);
  const auto low = static_cast<std::uint32_t>((pattern & wild_tag) != 0 ? any_tag : tag);
  return {channel.id, (std::uint64_t{high} << 32) | low};
}

bool uses(const ChannelState& channel, int pattern) { return (channel.matching.patterns & (1U << pattern)) != 0; }

std::uint64_t serial_of(const Link& link) { return link.held->serial; }
std::uint64_t serial_of(const auto& item) { return item.serial; }

/// The item is nearly always the newest.
void insert_in_order(auto& list, auto& item) {
  auto place = list.end();
  while (place != list.begin() && serial_of(*std::prev(place)) > serial_of(item)) --place;
  list.insert(place, item);
}

}  // namespace

Bucket& Matcher::bucket(ChannelState& channel, int pattern, int source, int tag) {
  if (pattern == wild_both) return channel.matching.everything;
  const Key key = key_of(channel, pattern, source, tag);
  if (recent_ != nullptr && key == recent_key_) return *recent_;
  // Empty buckets stay, since their keys tend to come back, until the table has doubled.
  if (buckets_.size() >= sweep_at_) {
    std::erase_if(buckets_,
                  [](const auto& entry) { return entry.second.posted.empty() && entry.second.unexpected.empty(); });
    sweep_at_ = 2 * buckets_.size() + 4096;
  }
  recent_key_ = key;
  recent_ = &buckets_[key];
  return *recent_;
}

void Matcher::link(ChannelState& channel, HeldMessage& held, int pattern) {
  Bucket& fit = bucket(channel, pattern, held.address.source, held.address.tag);
  Link& link = held.links[pattern];
  link.held = &held;
  if (!link.hook.is_linked()) insert_in_order(fit.unexpected, link);
  recheck(fit);
}

void Matcher::add(MessageRequest& receive) {
  ChannelState& channel = receive.channel_state();
  const int source = receive.signature.rank;
  const int tag = receive.signature.tag;
  const int pattern = (source == any_source ? wild_source : 0) | (tag == any_tag ? wild_tag : 0);
  if (!uses(channel, pattern) && pattern != wild_both) {
    for (const Link& earlier : channel.matching.everything.unexpected) link(channel, *earlier.held, pattern);
  }
  channel.matching.patterns |= 1U << pattern;

  receive.bucket = &bucket(channel, pattern, source, tag);
  if (!receive.post_hook.is_linked()) insert_in_order(receive.bucket->posted, receive);
  if (&receive.bucket->posted.front() == &receive) recheck(*receive.bucket);
}

void Matcher::add(ChannelState& channel, HeldMessage& message) {
  for (int pattern = 0; pattern <= wild_both; ++pattern) {
    if (pattern == wild_both || uses(channel, pattern)) link(channel, message, pattern);
  }
}

void Matcher::remove(MessageRequest& receive) {
  if (!receive.post_hook.is_linked()) return;
  ChannelState& channel = receive.channel_state();
  receive.post_hook.unlink();
  recheck(*receive.bucket);
  Bucket& own = *receive.bucket;
  const std::uint64_t next_claim = own.posted.empty() ? no_sequence : own.posted.front().serial;
  while (!own.blocked.empty() && own.blocked.front().serial < next_claim) recheck(*take_front(own.blocked).bucket);
  // Its message may have been stored and freed while both were still in their buckets.
  if (receive.committed()) recheck(channel, receive.status.source, receive.status.tag);
}

void Matcher::remove(ChannelState& channel, HeldMessage& message) {
  if (!message.links[wild_both].hook.is_linked()) return;
  for (Link& link : message.links) link.hook.unlink();
  recheck(channel, message.address.source, message.address.tag);
}

void Matcher::recheck(ChannelState& channel, int source, int tag) {
  for (int pattern = 0; pattern <= wild_both; ++pattern) {
    if (uses(channel, pattern)) recheck(bucket(channel, pattern, source, tag));
  }
}

void Matcher::recheck(Bucket& bucket) {
  bucket.place.hook.unlink();
  if (bucket.posted.empty()) return;
  bucket.hook.unlink();
  due_.push_back(bucket);
}

Bucket* Matcher::next() {
  while (!due_.empty()) {
    Bucket& first = take_front(due_);
    // Whatever is not free will be removed or added again, and the bucket is then looked at anew.
    if (first.posted.empty() || !first.posted.front().posted()) continue;
    if (first.unexpected.empty()) return &first;
    MessageRequest& receive = first.posted.front();
    const HeldMessage& message = *first.unexpected.front().held;
    if (message.taker != nullptr) continue;
    const MessageRequest& oldest = *find_receive(receive.channel_state(), message.address);
    if (&oldest == &receive) return &first;
    first.place.bucket = &first;
    first.place.serial = receive.serial;
    insert_in_order(oldest.bucket->blocked, first.place);
  }
  return nullptr;
}

MessageRequest* Matcher::find_receive(ChannelState& channel, const wire::Address& message) {
  MessageRequest* oldest = nullptr;
  for (int pattern = 0; pattern <= wild_both; ++pattern) {
    if (!uses(channel, pattern)) continue;
    auto& posted = bucket(channel, pattern, message.source, message.tag).posted;
    if (!posted.empty() && (oldest == nullptr || posted.front().serial < oldest->serial)) oldest = &posted.front();
  }
  return oldest;
}

}  // namespace towline
