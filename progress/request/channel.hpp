#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace towline {

struct ChannelState;

namespace detail {

/// What a `Comm` stands for. Any thread may read its first four members, which never change.
struct Channel {
  Channel(std::uint64_t hash, std::string path, std::shared_ptr<const std::vector<int>> ranks, int own_rank)
      : id(hash), name(std::move(path)), members(std::move(ranks)), rank(own_rank) {}

  std::uint64_t id = 0;  ///< The same on all its ranks.
  std::string name;
  std::shared_ptr<const std::vector<int>> members;  ///< The world rank of each of its ranks.
  int rank = 0;

  [[nodiscard]] int size() const { return static_cast<int>(members->size()); }
  [[nodiscard]] int world_rank(int member) const { return (*members)[member]; }

  std::atomic<bool> closed{false};               ///< `Comm::close` was called. It publishes nothing.
  std::atomic<std::uint64_t> survivor_calls{0};  ///< It publishes nothing.
  std::atomic<std::uint64_t> split_calls{0};     ///< It publishes nothing.
  bool reopened = false;  ///< It was made from the name of a closed channel, so its calls fail on the world's record.
  ChannelState* state = nullptr;  ///< The progress thread's own note of where it keeps this channel.
  /// From their submission to their end. It publishes that they have let go of their buffers.
  std::atomic<std::int64_t> pending_collectives{0};
};

}  // namespace detail

using detail::Channel;

}  // namespace towline
