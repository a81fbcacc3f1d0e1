#include "group.hpp"

#include <utility>

#include <c10/util/Exception.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

/// How long `abort` waits for the peers to agree on what has failed. That takes a round trip, unless one is silent.
constexpr auto abort_patience = std::chrono::milliseconds(200);

}  // namespace

std::shared_ptr<Group> Group::open(const std::shared_ptr<World>& world, Place place, const std::string& title) {
  Comm comm = world->comm().subgroup(place.world_ranks, place.name, title);
  return std::make_shared<Group>(world, std::move(comm), std::move(place));
}

std::shared_ptr<World> Group::world() {
  if (inherited()) std::rethrow_exception(refusal());
  const std::lock_guard lock(mutex_);
  if (!world_) std::rethrow_exception(refusal());
  return world_;
}

std::pair<std::shared_ptr<World>, World::Claim> Group::take_world() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(world_, nullptr), std::exchange(claim_, nullptr)};
}

std::string Group::next_name(const std::string& kind, const std::string& purpose) {
  const std::string first = c10::str(kind, " ", purpose);
  const std::lock_guard lock(mutex_);
  const std::uint64_t use = ++uses_[std::hash<std::string>()(first)];
  // The prefix keeps users' names apart from our own, and from each other's later uses.
  return use == 1 ? first : c10::str(kind, "#", use, " ", purpose);
}

std::shared_ptr<const Comm> Group::sparse_channel() {
  const std::lock_guard lock(mutex_);
  if (sparse_) return sparse_;
  sparse_.reset(new Comm(comm_.channel("sparse")), [origin = origin_](const Comm* channel) {
    if (!origin.inherited()) channel->close();
    delete channel;
  });
  return sparse_;
}

void Group::abort() {
  end(Ending::aborted);
  if (inherited()) return;
  std::unique_lock lock(mutex_);
  if (ending_ != Ending::aborted || !claim_) return;
  claim_.reset();
  const std::shared_ptr<World> world = world_;
  lock.unlock();
  world->end_unclaimed_operations(abort_patience);
}

void Group::end(Ending ending) {
  Ending before = Ending::none;
  if (!ending_.compare_exchange_strong(before, ending) || inherited()) return;
  if (ending == Ending::aborted) {
    note_failure(Errc::aborted);
    comm_.abort("the process group was aborted");
  }
  comm_.close();
  // A peer may be sending entries for a call that this rank never made. Only the close makes it let go of them.
  if (ending == Ending::aborted) static_cast<void>(sparse_channel());
  const std::lock_guard lock(mutex_);
  sparse_.reset();
}

std::exception_ptr Group::refusal() const {
  if (inherited()) {
    return dist_error(Errc::launch,
                      "this process was forked from the one that made the group. It may make groups of its own");
  }
  const Ending ending = ending_;
  if (ending == Ending::none) return nullptr;
  if (ending == Ending::unconfigured) {
    return dist_error(Errc::invalid_argument,
                      "the process group was made with enable_reconfigure, and has no peers until reconfigure");
  }
  const std::string group = c10::str("the process group on channel \"", comm_.name(), "\"");
  return ending == Ending::aborted ? dist_error(Errc::aborted, group + " was aborted")
                                   : dist_error(Errc::shutdown, group + " was destroyed");
}

std::exception_ptr Group::translate(const Error& error, bool receive) const {
  if (error.code() == Errc::peer_lost && ending_ == Ending::aborted) {
    return dist_error(Errc::aborted,
                      c10::str("the process group was aborted (", message_of(error.code(), error.what()), ")"));
  }
  if (error.code() != Errc::closed) return dist_error(error.code(), error.what());
  if (std::exception_ptr own = refusal()) return own;
  if (!receive) return dist_error(Errc::closed, error.what());
  // Listeners stop on `shutdown`, and which rank destroys the group first is chance.
  return dist_error(Errc::shutdown, c10::str("the sender's process group was destroyed (",
                                             message_of(error.code(), error.what()), ")"));
}

void Group::note_failure(Errc code) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = code;
}

std::optional<Errc> Group::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Group::add_failure_hook(std::int64_t id, std::function<void()> hook) {
  const std::lock_guard lock(mutex_);
  failure_hooks_[id] = std::move(hook);
}

void Group::remove_failure_hook(std::int64_t id) {
  if (inherited()) return;
  const std::lock_guard lock(mutex_);
  failure_hooks_.erase(id);
}

void Group::copy_failure_hooks_to(Group& successor) {
  const std::scoped_lock lock(mutex_, successor.mutex_);
  successor.failure_hooks_ = failure_hooks_;
}

void Group::run_failure_hooks() {
  // A hook may take the GIL, whose holder may be waiting for the lock.
  std::unique_lock lock(mutex_);
  const auto hooks = failure_hooks_;
  lock.unlock();
  for (const auto& [id, hook] : hooks) {
    try {
      hook();
    } catch (const std::exception& error) {
      TORCH_WARN("towline: an abort hook failed: ", error.what());
    }
  }
}

}  // namespace towline::pytorch
