#include "progress/reporting/near_misses.hpp"

#include <map>

namespace towline {
namespace {

constexpr std::size_t most_listed = 4;
constexpr std::size_t most_on_own_channel = 1024;
constexpr std::size_t most_channels = 1024;
constexpr std::size_t most_on_another_channel = 16;

/// The letters of the longer name that are not in the start or the end that both have.
std::size_t distance_between(std::string_view one, std::string_view other) {
  const std::size_t start = std::ranges::mismatch(one, other).in1 - one.begin();
  one.remove_prefix(start);
  other.remove_prefix(start);
  const std::size_t end = std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
  return std::max(one.size(), other.size()) - end;
}

/// How far a message is from matching. Those of one channel, sender and tag have the same, and are listed as one.
struct Distance {
  int wrong_fields = 0;
  std::size_t name = 0;
  std::int64_t tag = 0;
  std::tuple<std::uint64_t, int, int> address;

  // NOLINTNEXTLINE(modernize-use-nullptr): it sees the comparison with 0 that the compiler generates.
  auto operator<=>(const Distance&) const = default;
};

class Search {
 public:
  explicit Search(const Request& receive) : receive_(receive) {}

  void look_in(const ChannelState& channel, std::size_t most) {
    const Links& held = channel.matching.everything.unexpected;
    for (auto next = held.begin(); next != held.end() && most-- > 0; ++next) {
      if (next->held->taker == nullptr) consider(channel, *next->held);
    }
  }

  [[nodiscard]] std::vector<NearMiss> nearest() const {
    std::vector<NearMiss> list;
    list.reserve(nearest_.size());
    for (const auto& [distance, miss] : nearest_) list.push_back(miss);
    return list;
  }

 private:
  void consider(const ChannelState& channel, const HeldMessage& message) {
    const Channel& own = *receive_.channel;
    const Signature& wanted = receive_.signature;
    const bool other_channel = channel.id != own.id;
    const bool other_source = wanted.rank != any_source && own.world_rank(wanted.rank) != message.peer;
    const bool other_tag = wanted.tag != any_tag && wanted.tag != message.address.tag;
    const int wrong_fields = int{other_channel} + int{other_source} + int{other_tag};
    if (wrong_fields == 0 || (other_channel && other_source)) return;

    const Distance distance{.wrong_fields = wrong_fields,
                            .name = other_channel ? 1 + distance_between(own.name, channel.name()) : 0,
                            .tag = other_tag ? std::abs(std::int64_t{wanted.tag} - message.address.tag) : 0,
                            .address = {channel.id, message.peer, message.address.tag}};
    if (nearest_.size() == most_listed && distance > nearest_.rbegin()->first) return;
    NearMiss& miss = nearest_[distance];
    if (++miss.count > 1) return;
    miss.source = message.peer;
    miss.tag = message.address.tag;
    miss.bytes = message.body.bytes;
    miss.on_other_channel = other_channel;
    miss.channel_name = channel.name();
    if (nearest_.size() > most_listed) nearest_.erase(std::prev(nearest_.end()));
  }

  const Request& receive_;
  std::map<Distance, NearMiss> nearest_;
};

}  // namespace

std::vector<NearMiss> near_misses_of(const Request& request, const Channels& channels) {
  if (!request.posted()) return {};
  Search search(request);
  search.look_in(request.channel_state(), most_on_own_channel);
  channels.some(most_channels, [&](const ChannelState& channel) {
    if (channel.id != request.channel->id) search.look_in(channel, most_on_another_channel);
  });
  return search.nearest();
}

}  // namespace towline
