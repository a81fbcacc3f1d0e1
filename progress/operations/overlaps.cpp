#include "progress/operations/overlaps.hpp"

#include <bit>

#include <boost/icl/interval_map.hpp>

namespace towline {

/// For each address, one more than the sequence number of the last collective to read it, and to write it.
struct BufferIndex {
  using Interval = boost::icl::right_open_interval<std::uintptr_t>;
  using Map = boost::icl::interval_map<std::uintptr_t, std::uint64_t, boost::icl::partial_absorber, std::less,
                                       boost::icl::inplace_max, boost::icl::inter_section, Interval>;

  static std::uint64_t last_in(const Map& map, Extent extent) {
    std::uint64_t last = 0;
    if (extent.empty()) return last;
    for (auto [piece, end] = map.equal_range({extent.begin, extent.end}); piece != end; ++piece)
      last = std::max(last, piece->second);
    return last;
  }

  [[nodiscard]] std::uint64_t last_conflict(const Footprint& footprint) const {
    return std::max(
        {last_in(written, footprint.reads), last_in(written, footprint.writes), last_in(read, footprint.writes)});
  }

  void add(const Footprint& footprint, std::uint64_t number) {
    if (!footprint.reads.empty()) read.set({Interval(footprint.reads.begin, footprint.reads.end), number});
    if (footprint.writes.empty()) return;
    const Interval interval(footprint.writes.begin, footprint.writes.end);
    written.set({interval, number});
    read.erase(interval);
  }

  Map read;
  Map written;
};

Request* Overlaps::look_up(ChannelState& channel, const Request& request) {
  const Footprint footprint = footprint_of(request);
  Request* earlier = nullptr;
  if (channel.collectives.live == 0) {
    channel.buffers.unindexed = {};
  } else if (channel.buffers.index || channel.buffers.unindexed.conflicts(footprint)) {
    earlier = search(channel, request, footprint);
  }
  if (!is_collective(request.kind()) || (footprint.reads.empty() && footprint.writes.empty())) return earlier;
  channel.buffers.unindexed.reads.cover(footprint.reads);
  channel.buffers.unindexed.writes.cover(footprint.writes);
  index_messages(channel);
  return earlier != nullptr ? earlier : message_before(request, no_sequence);
}

Request* Overlaps::next_after(Request& ended, const Request& request) const {
  if (is_collective(ended.kind()) && ended.draining()) {
    if (Request* earlier = walk(request.channel_state(), request, &ended)) return earlier;
  }
  return is_collective(request.kind()) ? message_before(request, request.serial) : nullptr;
}

Request* Overlaps::search(ChannelState& channel, const Request& request, const Footprint& footprint) const {
  const bool some_refused = channel.collectives.live != channel.collectives.submitted - channel.collectives.succeeded;
  if (some_refused || channel.dooms(channel.collectives.submitted - 1)) {
    channel.buffers.index.reset();
    channel.buffers.unindexed.writes = {0, std::numeric_limits<std::uintptr_t>::max()};
    return walk(channel, request, nullptr);
  }
  if (channel.buffers.unindexed.conflicts(footprint)) {
    Request& newest = *collectives_.find(channel.id, channel.collectives.submitted - 1);
    if (footprint_of(newest).conflicts(footprint)) return &newest;
    index_pending(channel);
  }
  const std::uint64_t last = channel.buffers.index->last_conflict(footprint);
  return last > channel.collectives.succeeded ? collectives_.find(channel.id, last - 1) : nullptr;
}

void Overlaps::index_pending(ChannelState& channel) const {
  // A collective leaves at most four pieces. When most are of those that have ended, it starts again.
  const std::uint64_t pending = channel.collectives.submitted - channel.collectives.succeeded;
  if (!channel.buffers.index ||
      channel.buffers.index->read.iterative_size() + channel.buffers.index->written.iterative_size() > 8 * pending) {
    channel.buffers.index = std::make_shared<BufferIndex>();
    channel.buffers.indexed_until = channel.collectives.succeeded;
  }
  for (std::uint64_t& next = channel.buffers.indexed_until; next < channel.collectives.submitted; ++next)
    channel.buffers.index->add(footprint_of(*collectives_.find(channel.id, next)), next + 1);
  channel.buffers.unindexed = {};
}

/// For once collectives have failed, since those end in any order. It looks at those before `before`, or else at all.
Request* Overlaps::walk(ChannelState& channel, const Request& request, Request* before) {
  const Footprint footprint = footprint_of(request);
  const auto end = before != nullptr ? channel.live.iterator_to(*before) : channel.live.end();
  const auto found = std::find_if(
      decltype(channel.live)::reverse_iterator(end), channel.live.rend(),
      [&](const Request& other) { return is_collective(other.kind()) && footprint_of(other).conflicts(footprint); });
  return found != channel.live.rend() ? &*found : nullptr;
}

Overlaps::BufferKey Overlaps::key_of(const Request& message, bool writes, Extent extent) {
  return {message.channel->id, writes, std::bit_width(extent.end - extent.begin), extent.begin, message.serial};
}

void Overlaps::index_messages(ChannelState& channel) {
  if (channel.live.empty()) return;
  const std::uint64_t indexed_until = std::exchange(channel.buffers.messages_indexed_until, channel.live.back().serial);
  for (auto next = channel.live.rbegin(); next != channel.live.rend() && next->serial > indexed_until; ++next) {
    if (next->as_message() == nullptr) continue;
    MessageRequest& message = *next->as_message();
    if (message.committed() && message.buffer_users == 0 && !message.gated()) continue;  // It is as good as over.
    const Footprint footprint = footprint_of(message);
    if (!footprint.reads.empty()) messages_[key_of(message, false, footprint.reads)] = &message;
    if (!footprint.writes.empty()) messages_[key_of(message, true, footprint.writes)] = &message;
    message.indexed = true;
  }
}

void Overlaps::remove_message(Request& message) {
  const Footprint footprint = footprint_of(message);
  messages_.erase(key_of(message, false, footprint.reads));
  messages_.erase(key_of(message, true, footprint.writes));
}

Request* Overlaps::message_before(const Request& collective, std::uint64_t before) const {
  if (messages_.empty()) return nullptr;
  const std::uint64_t channel = collective.channel->id;
  const Footprint footprint = footprint_of(collective);
  if (Request* receive = message_in(channel, true, footprint.writes, before)) return receive;
  if (Request* receive = message_in(channel, true, footprint.reads, before)) return receive;
  return message_in(channel, false, footprint.writes, before);
}

Request* Overlaps::message_in(std::uint64_t channel, bool writes, Extent extent, std::uint64_t before) const {
  if (extent.empty()) return nullptr;
  const auto end = messages_.lower_bound({channel, writes, 65, 0, 0});
  for (auto first = messages_.lower_bound({channel, writes, 0, 0, 0}); first != end;) {
    const int width = std::get<2>(first->first);
    const std::uintptr_t reach = std::min(extent.begin, std::uintptr_t{1} << width);
    const auto last = messages_.lower_bound({channel, writes, width, extent.end, 0});
    // Of the messages that start at one address the oldest come first, so a newer one ends the search there.
    for (auto next = messages_.lower_bound({channel, writes, width, extent.begin - reach, 0}); next != last;) {
      Request& message = *next->second;
      const Footprint footprint = footprint_of(message);
      const Extent theirs = writes ? footprint.writes : footprint.reads;
      if (message.serial < before && extent.meets(theirs)) return &message;
      next = message.serial < before ? std::next(next)
                                     : messages_.lower_bound({channel, writes, width, theirs.begin + 1, 0});
    }
    first = messages_.lower_bound({channel, writes, width + 1, 0, 0});
  }
  return nullptr;
}

}  // namespace towline
