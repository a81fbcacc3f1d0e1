#include <towline/comm.hpp>

#include "progress/base/text.hpp"
#include "progress/base/utf8.hpp"
#include "runtime/startup/core.hpp"

namespace towline {

using detail::Access;

int Comm::rank() const { return Access::channel(*this).rank; }

int Comm::size() const { return Access::channel(*this).size(); }

const std::string& Comm::name() const { return Access::channel(*this).name; }

Comm Comm::channel(std::string_view name) const {
  const Channel& parent = Access::channel(*this);
  return Access::comm(core_, core_->open_channel(parent, name, name, parent.members, parent.rank));
}

Comm Comm::subgroup(const Integers& ranks, std::string_view name) const { return subgroup(ranks, name, name); }

Comm Comm::subgroup(const Integers& ranks, std::string_view name, std::string_view title) const {
  const Channel& parent = Access::channel(*this);
  const auto refuse = [&](const std::string& reason) {
    throw Error(Errc::invalid_argument,
                fmt::format("subgroup {} of channel {}: {}", quote(name), quote(parent.name), reason));
  };
  auto members = std::make_shared<std::vector<int>>();
  std::vector<bool> listed(parent.size());
  int mine = -1;
  for (const std::int64_t rank : ranks.values()) {
    if (rank < 0 || rank >= parent.size())
      refuse(fmt::format("rank {} is not among its ranks, 0 to {}", rank, parent.size() - 1));
    if (listed[rank]) refuse(fmt::format("rank {} is listed twice", rank));
    listed[rank] = true;
    if (rank == parent.rank) mine = static_cast<int>(members->size());
    members->push_back(parent.world_rank(static_cast<int>(rank)));
  }
  if (mine < 0)
    refuse(fmt::format("the caller, rank {}, is not in the list of ranks; only members call subgroup", parent.rank));
  return Access::comm(core_, core_->open_channel(parent, name, title.empty() ? name : title, std::move(members), mine));
}

Comm Comm::node() const {
  const Channel& parent = Access::channel(*this);
  const std::vector<int>& hosts = core_->neighbours().hosts();
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (hosts[parent.world_rank(rank)] == hosts[parent.world_rank(parent.rank)]) ranks.push_back(rank);
  }
  return subgroup(ranks, "<node>");
}

void Comm::abort(std::string_view reason) const {
  constexpr std::size_t max_reason_bytes = 1024;
  Channel& channel = Access::channel(*this);
  core_->origin().require_own();
  if (!channel.closed) core_->tell(Kind::abort, channel, head_of(reason, max_reason_bytes));
}

void Comm::close() const {
  Channel& channel = Access::channel(*this);
  core_->close_channel(channel);
}

}  // namespace towline
