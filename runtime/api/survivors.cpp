// `Comm::survivors`. Each rank takes the ranks that it knows to be left, and runs a barrier on a channel that is named
// by just that list. It can succeed only if all of them took the same list, and then does so on all that survive.
// Otherwise one of the list is gone, and they try again.

#include "progress/membership/survivors.hpp"

#include <towline/when.hpp>

#include "progress/base/text.hpp"
#include "runtime/startup/core.hpp"

namespace towline {
namespace {

using detail::Access;

using namespace std::chrono_literals;

std::vector<int> known_survivors(detail::Core& core, const Channel& channel) {
  std::vector<int> ranks;
  std::exception_ptr refusal;
  const bool running = core.inspect([&](const EngineStatus& engine) {
    try {
      ranks = survivors_of(channel, engine.peers);
    } catch (const Error&) {
      refusal = std::current_exception();
    }
  });
  if (!running) {
    throw Error(Errc::shutdown,
                fmt::format("survivors() on channel {} outlasted the runtime's shutdown", quote(channel.name)));
  }
  if (refusal) std::rethrow_exception(refusal);
  return ranks;
}

/// Nothing, if there are too few of them to go on.
std::optional<std::vector<int>> enough_survivors(detail::Core& core, const Channel& channel) try {
  return known_survivors(core, channel);
} catch (const Error& refusal) {
  if (refusal.code() != Errc::peer_lost) throw;
  return std::nullopt;
}

/// The survivors, once they are enough and are not those of the `last` attempt. News may still be on its way: the proof
/// that a lost rank is dead, or a leaver's own word, which a third rank's report can overtake.
Future<std::vector<int>> next_list(std::shared_ptr<detail::Core> core, Comm parent, std::vector<int> last) {
  Channel& channel = Access::channel(parent);
  const std::optional<std::vector<int>> at_once = enough_survivors(*core, channel);
  if (at_once && *at_once != last) co_return *at_once;
  if (at_once) core->tell(Kind::greet, channel);
  const Time patience = at_once ? 10s : 1s;
  const auto await_news = [&] {
    poll_for(patience, [&] { return enough_survivors(*core, channel).value_or(last) != last; });
  };
  const Future<void> waited = when_all().then(await_news);
  co_await waited;
  co_return known_survivors(*core, channel);
}

/// A rank that shuts down aborts its attempt. Those that have yet to come leave it out, and would never join that.
Future<Comm> agree_on_survivors(std::shared_ptr<detail::Core> core, Comm parent, std::uint64_t call) {
  const std::string name = fmt::format("<survivors {}>", call);
  std::vector<int> ranks;
  for (Future<void> barrier;;) {
    const std::vector<int> last = ranks;
    const Future<std::vector<int>> listed = next_list(core, parent, last);
    ranks = co_await listed;
    if (ranks == last) barrier.get();

    const auto place = static_cast<int>(std::ranges::find(ranks, core->world()->rank) - ranks.begin());
    const auto members = std::make_shared<const std::vector<int>>(ranks);
    const Comm attempt =
        Access::comm(core, core->open_channel(Access::channel(parent), name, "survivors", members, place));
    core->set_abort_at_shutdown(Access::channel(attempt), true);
    barrier = attempt.barrier();
    try {
      co_await barrier;
      core->set_abort_at_shutdown(Access::channel(attempt), false);
      co_return attempt;
    } catch (const Error& error) {
      core->set_abort_at_shutdown(Access::channel(attempt), false);
      if (error.code() != Errc::peer_lost && error.code() != Errc::peer_left && error.code() != Errc::aborted) throw;
    }
  }
}

}  // namespace

Future<Comm> Comm::survivors() const {
  Channel& channel = Access::channel(*this);
  core_->origin().require_own();
  return agree_on_survivors(core_, *this, channel.survivor_calls++);
}

}  // namespace towline
