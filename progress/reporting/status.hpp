#pragma once

#include <set>

#include "progress/base/context.hpp"
#include "progress/request/channels.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

/// What a caller's thread may ask of a running engine. It is handed this on the progress thread, between two turns.
struct EngineStatus {
  [[nodiscard]] std::vector<Pending> list_pending() const {
    std::vector<const Request*> requests;
    channels.each_request([&](const Request& request) { requests.push_back(&request); });
    std::ranges::sort(requests, {}, &Request::serial);
    std::vector<Pending> list;
    list.reserve(requests.size());
    for (const Request* request : requests) {
      list.push_back({request->channel->name, describe(request->signature, request->text),
                      name_of(row_of(request->state()).phase), context.now - request->timer.start});
    }
    return list;
  }

  [[nodiscard]] std::vector<int> list_lost() const { return {lost.begin(), lost.end()}; }

  const Context& context;
  const Peers& peers;
  const Channels& channels;
  std::uint64_t admitted;
  std::uint64_t pending;
  std::size_t messages_held;
  const std::set<int>& lost;
};

}  // namespace towline
