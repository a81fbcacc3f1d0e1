#include "progress/request/report.hpp"

#include "progress/base/hash.hpp"
#include "progress/base/rank_runs.hpp"

namespace towline {
namespace {

/// The lower rank comes first, so that both ends write the same report.
Failure disagreement(const CollectiveRequest& request, const wire::CollectiveCall& other, std::string_view my_part,
                     std::string_view their_part) {
  const Channel& channel = *request.channel;
  std::string first = fmt::format("{} called {}{}", rank_name(channel, channel.rank),
                                  describe(request.signature, request.text), my_part);
  std::string second = fmt::format("{} called {}{}", rank_name(channel, other.source),
                                   describe(other.signature, other.text), their_part);
  if (other.source < channel.rank) std::swap(first, second);
  return {Errc::mismatch, fmt::format("ranks disagree about collective {} on channel {}:\n  {}\n  {}",
                                      request.sequence + 1, quote(channel.name), first, second)};
}

}  // namespace

std::string rank_name(const Channel& channel, int rank) {
  const bool known = rank >= 0 && rank < channel.size();
  if (!known || channel.world_rank(rank) == rank) return fmt::format("rank {}", rank);
  return fmt::format("rank {} (world rank {})", rank, channel.world_rank(rank));
}

std::string list_of_ranks(const Channel& channel, int world_size) {
  constexpr int most_runs = 16;
  const std::vector<int>& ranks = *channel.members;
  if (channel.size() == world_size && std::ranges::is_sorted(ranks)) return {};
  const RankRuns runs = runs_of(ranks, most_runs);
  // The hash keeps two long lists from reading the same.
  return "world ranks " + runs.text + (runs.is_cut ? fmt::format(" (list {:x})", mix_all(0, ranks) >> 40) : "");
}

std::string title(const Request& request) {
  return fmt::format("{} on channel {}", describe(request.signature, request.text), quote(request.channel->name));
}

std::string_view outcome_of(const Request& request) {
  if (request.state() == RequestState::cancelled) return "cancelled";
  return request.draining() ? "failed" : "succeeded";
}

Failure failed_here(const Request& request, const Error& cause) {
  return {cause.code(), fmt::format("{} failed on {}: {}", title(request),
                                    rank_name(*request.channel, request.channel->rank), cause.what())};
}

Failure needs_absent_rank(const Request& request, int rank, Errc why, const Peers& peers) {
  const char* deed =
      peers.unwinding.contains(request.channel->world_rank(rank)) ? "shut down because of an exception" : "shut down";
  return {why, fmt::format("{} needs {}, which has {}", title(request), rank_name(*request.channel, rank),
                           why == Errc::closed ? "closed the channel" : deed)};
}

Failure needs_lost_rank(const Request& request, std::string_view evidence) {
  return {Errc::peer_lost, fmt::format("{} failed, since {}", title(request), evidence)};
}

Failure unwound(const Request& request) {
  return {Errc::aborted, fmt::format("{} was given up by {}: an exception unwound past its last future", title(request),
                                     rank_name(*request.channel, request.channel->rank))};
}

Failure closed_here(const Request& request) {
  return {Errc::closed, title(request) + ": this rank has closed the channel"};
}

Failure came_after_shutdown(const Request& request) {
  return {Errc::shutdown, title(request) + " came after the runtime shut down"};
}

Failure different_calls(const CollectiveRequest& request, const wire::CollectiveCall& other) {
  const bool unseen = request.text == other.text && request.signature.digest != other.signature.digest;
  return disagreement(request, other, "", unseen ? ", with other counts further on" : "");
}

Failure different_counts(const CollectiveRequest& request, const Transfer& transfer, std::size_t sent) {
  const std::vector<int>& members = *request.channel->members;
  wire::CollectiveCall other = request.call();
  other.source = static_cast<int>(std::ranges::find(members, transfer.peer) - members.begin());
  const std::string_view type = name_of(request.signature.type);
  return disagreement(
      request, other,
      fmt::format(", expecting {} x {} from rank {}", transfer.bytes / request.element_bytes, type, other.source),
      fmt::format(", sending {} x {} to rank {}", sent / request.element_bytes, type, request.channel->rank));
}

}  // namespace towline
