#pragma once

#include <map>
#include <tuple>

#include "progress/operations/collectives.hpp"

namespace towline {

inline Footprint footprint_of(const Request& request) {
  const auto extent = [](const Region& region) {
    const auto begin = reinterpret_cast<std::uintptr_t>(region.memory.pointer);
    return region.bytes > 0 ? Extent{begin, begin + region.bytes} : Extent{};
  };
  // Of the calls that have a root and work in place, a reduction writes only there, and any other only elsewhere.
  const Kind kind = request.kind();
  const bool is_root = request.signature.rank == request.channel->rank;
  const bool only_reads = has_root(kind) && row_of(kind).in == Layout::none && is_root != reduces(kind);
  if (only_reads) return {.reads = extent(request.out), .writes = {}};
  return {.reads = extent(request.in), .writes = extent(request.out)};
}

/// Finds what a request must wait for, because one of the two writes a buffer of the other. It waits for one at a time.
///
/// Any request waits for its channel's last conflicting collective. Since those succeed in order, that is the only one.
/// Most requests lie outside the range that covers all their buffers, and only when one does not are those indexed.
///
/// A collective then waits for each conflicting message. Messages are indexed as a collective finds them pending.
class Overlaps {
 public:
  explicit Overlaps(const Collectives& collectives) : collectives_(collectives) {}

  /// For each request, just before it is admitted. Null if it need not wait.
  Request* admit(ChannelState& channel, const Request& request) {
    if (channel.collectives.live == 0 && !is_collective(request.kind())) return nullptr;
    return look_up(channel, request);
  }

  /// For a collective or an indexed message that has let go of its buffers.
  void remove(Request& request) {
    ChannelState& channel = request.channel_state();
    if (request.as_message() != nullptr) remove_message(request);
    if (channel.buffers.index && channel.collectives.succeeded >= channel.buffers.indexed_until)
      channel.buffers.index.reset();
  }

  /// What a request that was behind `ended` must wait for next, or null.
  [[nodiscard]] Request* next_after(Request& ended, const Request& request) const;

 private:
  /// Its channel, whether the message writes it, the bit width of its size, its start, and the message's serial number.
  /// Within one width, a buffer that meets an address starts only so far before it.
  using BufferKey = std::tuple<std::uint64_t, bool, int, std::uintptr_t, std::uint64_t>;

  static BufferKey key_of(const Request& message, bool writes, Extent extent);
  static Request* walk(ChannelState& channel, const Request& request, Request* before);
  Request* look_up(ChannelState& channel, const Request& request);
  Request* search(ChannelState& channel, const Request& request, const Footprint& footprint) const;
  void index_pending(ChannelState& channel) const;
  void index_messages(ChannelState& channel);
  void remove_message(Request& message);
  [[nodiscard]] Request* message_before(const Request& collective, std::uint64_t before) const;
  [[nodiscard]] Request* message_in(std::uint64_t channel, bool writes, Extent extent, std::uint64_t before) const;

  const Collectives& collectives_;
  std::map<BufferKey, Request*> messages_;
};

}  // namespace towline
