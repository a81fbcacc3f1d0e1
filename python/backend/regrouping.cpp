// The members of `Backend` that make one group from another.

#include <algorithm>
#include <utility>
#include <variant>

#include "backend.hpp"
#include "errors.hpp"
#include "interpreter.hpp"

namespace towline::pytorch {
namespace {

/// `torch.distributed.SHRINK_ABORT`.
constexpr int shrink_abort = 1;

/// torch 2.11 does not pass it on.
std::string description_in(const auto& options) {
  if constexpr (requires { options.group_desc; }) return options.group_desc;
  return {};
}

Place next_part(Group& group, const std::string& kind, const Ranks& ranks) {
  return group.place().part(ranks, group.next_name(kind, c10::Join(" ", ranks)));
}

/// Waits so that Ctrl-C can interrupt it. Call it without the GIL.
template <class T>
T result_of(Future<T> future) {
  while (!future.wait_for(interpreter::signal_interval)) interpreter::check_signals();
  interpreter::park_if_ending();
  return future.get();
}

/// The survivors' channel, and the ranks that they have in `parent`.
std::pair<Comm, Ranks> agree_on_survivors(const Comm& parent) {
  Comm team = parent;
  while (true) {
    team = result_of(team.survivors());
    try {
      const Ranks ranks = result_of(team.all_gather_value(static_cast<std::uint64_t>(parent.rank())));
      // Unlike the gather, it ends alike on all of them if another dies now.
      result_of(team.barrier());
      return {team, ranks};
    } catch (const Error& error) {
      if (error.code() != Errc::peer_lost) throw;
    }
  }
}

Ranks all_ranks_but(const std::vector<std::int64_t>& excluded, const Comm& comm) {
  Ranks ranks = all_ranks(comm.size());
  for (const std::int64_t rank : excluded) {
    if (rank == comm.rank()) {
      throw Error(Errc::invalid_argument, c10::str("shrink: rank ", rank, " is excluded, and must not call it"));
    }
    if (rank < 0 || rank >= comm.size()) {
      throw Error(Errc::invalid_argument, c10::str("shrink: a group of size ", comm.size(), " has no rank ", rank));
    }
    std::erase(ranks, static_cast<std::uint64_t>(rank));
  }
  return ranks;
}

}  // namespace

c10::intrusive_ptr<Backend> Backend::channel(const std::string& name) const {
  const std::shared_ptr<Group> group = current();
  std::shared_ptr<World> world = group->world();
  const std::string unique = group->next_name("channel", name);
  Place place = group->place().part(all_ranks(group->comm().size()), unique);
  auto made = std::make_shared<Group>(std::move(world), group->comm().channel(unique), std::move(place));
  return c10::make_intrusive<Backend>(std::move(made), timeout_.load());
}

c10::intrusive_ptr<Backend> Backend::subgroup(const Ranks& ranks, const std::string& title,
                                              std::chrono::milliseconds timeout) const {
  const std::shared_ptr<Group> group = current();
  const std::shared_ptr<World> world = group->world();
  return c10::make_intrusive<Backend>(Group::open(world, next_part(*group, "group", ranks), title), timeout);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) try {
  const std::shared_ptr<Group> group = current();
  std::shared_ptr<World> world = group->world();
  const std::string name = group->next_name("split", "group");
  if (std::ranges::find(ranks, group->comm().rank()) == ranks.end()) return nullptr;
  Comm members = group->comm().subgroup(ranks, name, description_in(*options));
  Place place = group->place().part(Ranks(ranks.begin(), ranks.end()), name);
  auto made = std::make_shared<Group>(std::move(world), std::move(members), std::move(place));
  return c10::make_intrusive<Backend>(std::move(made), options->timeout);
} catch (const Error&) {
  std::rethrow_exception(translate_current());
}

c10::intrusive_ptr<Backend> Backend::survivors() const {
  const interpreter::WithoutGil released;
  const std::shared_ptr<Group> group = current();
  std::shared_ptr<World> world = group->world();
  auto [team, ranks] = agree_on_survivors(group->comm());
  auto made = std::make_shared<Group>(std::move(world), std::move(team), next_part(*group, "survivors", ranks));
  return c10::make_intrusive<Backend>(std::move(made), timeout_.load());
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded, int flags,
                                                  const c10::intrusive_ptr<Options>& options) try {
  const std::shared_ptr<Group> group = current();
  const std::shared_ptr<World> world = group->world();
  Place place = next_part(*group, "shrunk", all_ranks_but(excluded, group->comm()));
  // What is left of the default group takes its place, and so numbers the ranks anew.
  if (group->place().default_ranks.empty()) place.default_ranks.clear();
  const std::chrono::milliseconds timeout = options ? options->timeout : timeout_.load();
  auto shrunk = c10::make_intrusive<Backend>(Group::open(world, std::move(place), "shrunk"), timeout);
  if ((flags & shrink_abort) != 0) abort();
  return shrunk;
} catch (const Error&) {
  std::rethrow_exception(translate_current());
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

namespace {

std::vector<std::string> addresses_in(const c10d::ReconfigureOptions& options) {
  if (const auto* const listed = std::get_if<std::vector<std::string>>(&options.handles)) return *listed;
  const auto& unordered = std::get<std::unordered_set<std::string>>(options.handles);
  std::vector<std::string> sorted(unordered.begin(), unordered.end());
  std::ranges::sort(sorted);
  return sorted;
}

Error destroyed_error() { return {Errc::shutdown, "a process group that was destroyed cannot be reconfigured"}; }

}  // namespace

c10d::ReconfigureHandle Backend::get_reconfigure_handle() const try {
  if (origin_.inherited()) std::rethrow_exception(current()->refusal());
  const std::lock_guard lock(mutex_);
  if (shut_down_) throw destroyed_error();
  if (!endpoint_) endpoint_.emplace();
  return endpoint_->address();
} catch (const Error&) {
  std::rethrow_exception(translate_current());
}

Endpoint Backend::take_endpoint_among(const std::vector<std::string>& addresses) {
  if (origin_.inherited()) std::rethrow_exception(current()->refusal());
  const std::lock_guard lock(mutex_);
  if (shut_down_) throw destroyed_error();
  if (!endpoint_ || std::ranges::find(addresses, endpoint_->address()) == addresses.end()) {
    throw Error(Errc::invalid_argument,
                c10::str("reconfigure: this rank's handle is not among the ", addresses.size(),
                         " that it was given. A handle serves one call, so get and exchange new ones for each"));
  }
  Endpoint endpoint = std::move(*endpoint_);
  endpoint_.reset();
  return endpoint;
}

std::shared_ptr<Group> Backend::replace_group(const std::shared_ptr<Group>& successor) {
  const std::lock_guard lock(mutex_);
  if (shut_down_) throw destroyed_error();
  group_->copy_failure_hooks_to(*successor);
  rank_ = successor->comm().rank();
  size_ = successor->comm().size();
  collectives_ = 0;
  return std::exchange(group_, successor);
}

Backend::WorkPointer Backend::reconfigure(const c10d::ReconfigureOptions& options) try {
  const interpreter::WithoutGil released;
  const std::chrono::milliseconds timeout = options.timeout.value_or(timeout_.load());
  if (timeout.count() <= 0) {
    throw Error(Errc::invalid_argument, c10::str("reconfigure: the timeout is not positive: ", timeout.count(), " ms"));
  }
  const std::vector<std::string> addresses = addresses_in(options);
  const std::shared_ptr<World> world = World::join(take_endpoint_among(addresses), addresses, timeout);
  // Only this group's ranks have the new world, so any name will do.
  const std::shared_ptr<Group> successor = Group::open(
      world, {.name = "reconfigured", .world_ranks = all_ranks(addresses.size())}, c10::str("group ", options.uuid));
  const std::shared_ptr<Group> former = replace_group(successor);
  // An abort would also drop the messages that this rank has sent, and that a peer has yet to receive.
  if (!Operation::unfinished(*former).empty()) former->abort();
  leave(*former);
  return c10::make_intrusive<Work>(Plan(), successor, Call{batch_type, "reconfigure"}, 0);
} catch (const Error&) {
  std::rethrow_exception(translate_current());
}

#endif

}  // namespace towline::pytorch
