// `Comm::survivors`. Each rank takes the ranks that it knows to be left, and runs a barrier on a channel that is named
// by just that list. It can succeed only if all of them took the same list, and then does so on all that survive.
// Otherwise one of the list is gone, and they try again.

#include "progress/membership/survivors.hpp"

#include "progress/base/text.hpp"
#include "runtime/startup/core.hpp"

namespace towline {
namespace {

using detail::Access;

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

Future<Comm> agree_on_survivors(std::shared_ptr<detail::Core> core, Comm parent, std::uint64_t call) {
  const Channel& channel = Access::channel(parent);
  const std::string name = fmt::format("<survivors {}>", call);
  for (std::vector<int> ranks = known_survivors(*core, channel);;) {
    const auto place = static_cast<int>(std::ranges::find(ranks, core->world()->rank) - ranks.begin());
    const auto members = std::make_shared<const std::vector<int>>(ranks);
    Comm attempt = Access::comm(core, core->open_channel(channel, name, "survivors", members, place));
    try {
      co_await attempt.barrier();
      co_return attempt;
    } catch (const Error& error) {
      if (error.code() != Errc::peer_lost && error.code() != Errc::peer_left) throw;
      // A third rank's report that one has left can overtake that one's own word.
      poll_for(core->config().lost_after, [&] {
        ranks = known_survivors(*core, channel);
        return ranks != *members;
      });
      if (ranks == *members) throw;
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
