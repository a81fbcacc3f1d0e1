#pragma once

#include "progress/request/channels.hpp"
#include "progress/status/snapshot.hpp"

namespace towline {

/// For a receive with no message: the few held messages that come nearest to matching it, nearest first. Its work is
/// bounded, so among thousands of messages or channels it may miss one.
std::vector<NearMiss> near_misses_of(const Request& request, const Channels& channels);

}  // namespace towline
