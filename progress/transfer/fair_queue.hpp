#pragma once

#include <map>
#include <memory_resource>

#include "progress/request/request.hpp"

namespace towline {

/// Transfers that wait for one window. The channels take turns, so a backlog on one does not delay another.
/// Within a channel the oldest request goes first, so that its result can be used while the rest move. A transfer
/// leaves by unlinking itself.
class FairQueue {
 public:
  explicit FairQueue(std::pmr::memory_resource* memory) : by_channel_(memory) {}

  void push(Transfer& transfer) {
    auto& waiting = by_channel_[transfer.request->channel->id];
    const std::uint64_t serial = transfer.request->serial;
    const auto is_newer = [&](const Transfer& other) { return other.request->serial > serial; };
    // Its place is nearly always close to one end.
    auto from_front = waiting.begin();
    auto from_back = waiting.end();
    while (from_back != from_front && is_newer(*std::prev(from_back)) && !is_newer(*from_front)) {
      --from_back;
      ++from_front;
    }
    waiting.insert(from_front != waiting.end() && is_newer(*from_front) ? from_front : from_back, transfer);
  }
  /// Null if none waits.
  Transfer* pop() {
    for (auto next = by_channel_.upper_bound(last_); !by_channel_.empty(); next = by_channel_.erase(next)) {
      if (next == by_channel_.end()) next = by_channel_.begin();
      last_ = next->first;
      if (!next->second.empty()) return &take_front(next->second);
    }
    return nullptr;
  }
  /// If not, `pop` may still find none.
  [[nodiscard]] bool empty() const { return by_channel_.empty(); }

 private:
  std::pmr::map<std::uint64_t, List<Transfer, &Transfer::hook>> by_channel_;
  std::uint64_t last_ = 0;
};

}  // namespace towline
