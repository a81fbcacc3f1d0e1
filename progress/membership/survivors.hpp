#pragma once

#include <vector>

#include "progress/request/channel.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

/// The world ranks of the channel that are neither lost nor have left, as far as this rank knows, in their order.
///
/// A rank that is lost but not dead may be running behind a broken link, and may take this side for lost. So this
/// throws `peer_lost` unless they outnumber such ranks, or are as many and have the first. It throws too if this rank
/// is lost.
std::vector<int> survivors_of(const Channel& channel, const Peers& peers);

}  // namespace towline
