#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "progress/transport/transport.hpp"

namespace towline::tcp {

/// What a rank with no shared memory sends to itself.
class Loopback {
 public:
  void send_packet(std::span<const std::byte> packet, Completion& completion) {
    outgoing_.push_back({.tag = packet_tag, .bytes = packet, .completion = &completion});
  }
  /// Its receive was posted before it was pulled.
  void send_chunk(int tag, std::span<const std::byte> chunk, Completion& completion) {
    outgoing_.push_back({.tag = tag, .bytes = chunk, .completion = &completion});
  }
  void receive_chunk(int tag, std::span<std::byte> chunk, Completion& completion) {
    receives_[tag] = {chunk.data(), &completion};
  }
  [[nodiscard]] bool idle() const { return outgoing_.empty(); }

  void poll(int rank, const Transport::Listener& listener) {
    for (std::size_t left = outgoing_.size(); left > 0; --left) {
      const Outgoing sent = outgoing_.front();
      outgoing_.pop_front();
      if (sent.tag == packet_tag) {
        listener.on_packet(rank, sent.bytes);
      } else {
        const auto [place, completion] = receives_.at(sent.tag);
        receives_.erase(sent.tag);
        std::ranges::copy(sent.bytes, place);
        completion->completed(sent.bytes.size());
      }
      sent.completion->completed(0);
    }
  }

 private:
  static constexpr int packet_tag = -1;
  struct Outgoing {
    int tag = 0;
    std::span<const std::byte> bytes;
    Completion* completion = nullptr;
  };

  std::deque<Outgoing> outgoing_;
  std::map<int, std::pair<std::byte*, Completion*>> receives_;  ///< By tag.
};

}  // namespace towline::tcp
