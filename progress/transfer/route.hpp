#pragma once

#include <algorithm>

#include <towline/config.hpp>

#include "progress/request/request.hpp"

// The choice of every transfer's route. Each end makes its own, and the sender's shows to the receiver as an offer.
namespace towline {

inline Route sending_route(const Transfer& transfer, const Config& config, bool has_credit) {
  const bool on_gpu = transfer.bytes > 0 && transfer.from.device != nullptr;
  if (transfer.request->gated()) return Route::undecided;
  if (on_gpu) return config.cuda_direct ? Route::direct : Route::staged;
  return has_credit && transfer.bytes <= config.eager_bytes ? Route::eager : Route::chunks;
}

inline Offer offer_of(Route sending) {
  switch (sending) {
    case Route::undecided: return Offer::not_yet;
    case Route::eager: return Offer::eager;
    case Route::chunks: return Offer::host;
    default: return Offer::gpu;
  }
}

/// `message` is null for a local copy.
inline Route receiving_route(const Transfer& transfer, const Config& config, const wire::Body* message) {
  if (transfer.request->gated()) return Route::undecided;
  const bool on_host =
      transfer.bytes == 0 || (!transfer.to.device && !transfer.operand.device && !transfer.from.device);
  if (message == nullptr || message->eager()) {
    if (on_host) return message != nullptr || transfer.bytes <= config.chunk_bytes ? Route::eager : Route::host_copy;
    return transfer.from.device && transfer.to.device ? Route::device_copy : Route::staged_copy;
  }
  if (message->offer == Offer::not_yet) return Route::undecided;
  if (on_host && message->offer == Offer::host && transfer.bytes <= config.eager_bytes) return Route::fetched;
  if (on_host) return Route::chunks;
  return config.cuda_direct && transfer.kernel == nullptr ? Route::direct : Route::staged;
}

inline bool is_copy(Route route) {
  return route == Route::host_copy || route == Route::staged_copy || route == Route::device_copy;
}

}  // namespace towline
