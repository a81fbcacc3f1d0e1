#include "progress/membership/survivors.hpp"

#include <towline/error.hpp>

#include "progress/base/text.hpp"

namespace towline {

std::vector<int> survivors_of(const Channel& channel, const Peers& peers) {
  const std::string call = "survivors() on channel " + quote(channel.name);
  if (peers.own_loss) throw Error(Errc::peer_lost, fmt::format("{} failed, since {}", call, *peers.own_loss));
  std::vector<int> survivors;
  std::vector<int> silent;
  bool has_first = false;
  for (const int member : *channel.members) {
    if (peers.dead.contains(member) || (peers.has_left(member) && member != peers.rank)) continue;
    if (survivors.empty() && silent.empty()) has_first = !peers.is_lost(member);
    (peers.is_lost(member) ? silent : survivors).push_back(member);
  }
  if (survivors.size() > silent.size() || (survivors.size() == silent.size() && has_first)) return survivors;
  throw Error(Errc::peer_lost,
              fmt::format("{} failed: this rank reaches only {} of the {} ranks that may be alive, so the others may "
                          "go on without it. Of those, {}",
                          call, survivors.size(), survivors.size() + silent.size(), peers.lost.at(silent.front())));
}

}  // namespace towline
