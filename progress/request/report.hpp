#pragma once

#include "progress/base/text.hpp"
#include "progress/request/request.hpp"
#include "progress/transport/peers.hpp"

// The words of the errors of an operation. Ranks are numbered as in the operation's channel.
namespace towline {

[[gnu::cold]] std::string rank_name(const Channel& channel, int rank);
/// Such as "world ranks 0-2, 7, 5", in the channel's order. Empty if the channel has the world's ranks in their order.
[[gnu::cold]] std::string list_of_ranks(const Channel& channel, int world_size);
/// The call and its channel.
[[gnu::cold]] std::string title(const Request& request);
/// For a request that is about to complete.
[[gnu::cold]] std::string_view outcome_of(const Request& request);

[[gnu::cold]] Failure failed_here(const Request& request, const Error& cause);
/// `why` is `peer_left` or `closed`.
[[gnu::cold]] Failure needs_absent_rank(const Request& request, int rank, Errc why, const Peers& peers);
[[gnu::cold]] Failure needs_lost_rank(const Request& request, std::string_view evidence);
/// For an operation whose last future was destroyed by an exception.
[[gnu::cold]] Failure unwound(const Request& request);
[[gnu::cold]] Failure closed_here(const Request& request);
[[gnu::cold]] Failure came_after_shutdown(const Request& request);
[[gnu::cold]] Failure different_calls(const CollectiveRequest& request, const wire::CollectiveCall& other);
/// For a transfer of the collective whose peer has sent another number of bytes.
[[gnu::cold]] Failure different_counts(const CollectiveRequest& request, const Transfer& transfer, std::size_t sent);

}  // namespace towline
