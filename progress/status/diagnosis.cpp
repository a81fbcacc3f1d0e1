#include "progress/status/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "progress/base/rank_runs.hpp"

namespace towline {
namespace {

constexpr std::string_view still_moving = "moving";

std::string_view cause_of(Standing standing) {
  switch (standing) {
    case Standing::absent: return "not_submitted";
    case Standing::gated: return "gpu";
    case Standing::follows_promise: return "promise";
    case Standing::follows_operation:
    case Standing::behind: return "earlier_operation";
    case Standing::failing: return "failing";
    case Standing::leaving:
    case Standing::unwinding: return "shutting_down";
    case Standing::silent: return "frozen";
    default: return "unknown";
  }
}

bool is_shutdown(const Wait& wait) { return wait.kind == Kind::close; }

Standing standing_of_absentee(const Snapshot& snapshot) {
  if (snapshot.unwinding) return Standing::unwinding;
  return snapshot.leaving ? Standing::leaving : Standing::absent;
}

/// For two channels that only their ranks tell apart. `wait` is the one that has just been named.
std::string both_lists(const Wait& wait, const Wait& first) {
  if (wait.channel == first.channel || wait.subgroup == first.subgroup || wait.channel_name != first.channel_name)
    return {};
  const auto list_of = [](const Wait& each) {
    return each.subgroup.empty() ? "all the ranks" : printable(each.subgroup);
  };
  return fmt::format(" of {}, not of {}", list_of(wait), list_of(first));
}

/// Such as "all_reduce #412" or "recv from rank 2, tag 7,".
std::string short_title(const Wait& wait) {
  if (is_shutdown(wait)) return "shutdown";
  if (is_collective(wait.kind)) return fmt::format("{} #{}", name_of(wait.kind), wait.sequence + 1);
  if (!is_point_to_point(wait.kind)) return std::string(name_of(wait.kind));
  return fmt::format("{} {} {}, {},", name_of(wait.kind), wait.kind == Kind::send ? "to" : "from",
                     wait.peer == any_source ? "any rank" : fmt::format("rank {}", wait.peer),
                     wait.tag == any_tag ? "any tag" : fmt::format("tag {}", wait.tag));
}

/// Waits with equal keys, on any ranks, are explained together. Collectives sort first, and shutdown last.
struct GroupKey {
  enum class Order : std::uint8_t { collective, other, shutdown } order;
  std::uint64_t channel = 0;
  std::uint64_t sequence = 0;
  Kind kind{};
  int peer = 0;
  int tag = 0;
  int rank = -1;  ///< Set if the cause of the wait is particular to its rank.

  // NOLINTNEXTLINE(modernize-use-nullptr): it sees the comparison with 0 that the compiler generates.
  auto operator<=>(const GroupKey&) const = default;
};

GroupKey key_of(const Wait& wait, int rank) {
  using enum GroupKey::Order;
  if (is_shutdown(wait)) return {.order = shutdown};
  if (is_collective(wait.kind)) return {.order = collective, .channel = wait.channel, .sequence = wait.sequence};
  GroupKey key{.order = other, .channel = wait.channel, .kind = wait.kind, .peer = wait.peer, .tag = wait.tag};
  if (wait.standing != Standing::running || wait.matched || wait.kind == Kind::mpi_call) key.rank = rank;
  return key;
}

/// The wait-for graph of a job. Its nodes are groups of late waits, and an edge leads to what keeps a rank away.
class WaitGraph {
 public:
  WaitGraph(const Picture& picture, Time late) : picture_(picture), late_(late) {
    for (int rank = 0; rank < std::ssize(picture.snapshots); ++rank) {
      for (const Wait& wait : picture.snapshots[rank].waits) {
        if (wait.waited < late) continue;
        Group& group = groups_[key_of(wait, rank)];
        if (group.wait == nullptr || wait.waited > group.wait->waited) {
          group.wait = &wait;
          group.owner = rank;
        }
        group.awaited |= wait.awaited;
        if (group.ranks.empty() || group.ranks.back() != rank) group.ranks.push_back(rank);
      }
    }
  }

  std::vector<Finding> findings() {
    std::vector<Group*> order;
    for (auto& [key, group] : groups_) {
      order.push_back(&group);
      for (const auto& [standing, ranks] : blockers(group)) {
        for (const int rank : ranks) {
          if (Group* next = group_behind(group, standing, rank)) next->blocks_another = true;
        }
      }
    }
    // A chain reads best from its far end, and a cycle from a collective.
    std::ranges::stable_sort(order, {}, [](const Group* group) { return group->blocks_another; });
    std::vector<Finding> findings;
    for (Group* group : order) {
      if (group->visit != Group::Visit::none) continue;
      Finding finding{.wait = group->wait, .ranks = group->ranks, .headline = headline(*group), .chain = {}};
      explain(*group, finding.chain);
      if (!finding.chain.empty()) findings.push_back(std::move(finding));
    }
    return findings;
  }

  std::vector<Blame> chain_behind(int rank, const Wait& wait) {
    std::vector<Blame> chain;
    if (const auto found = groups_.find(key_of(wait, rank)); found != groups_.end()) explain(found->second, chain);
    return chain;
  }

 private:
  struct Group {
    const Wait* wait = nullptr;  ///< The longest wait in the group.
    int owner = 0;               ///< The rank of that wait.
    std::vector<int> ranks;
    bool awaited = false;
    bool blocks_another = false;
    std::string_view cause;  ///< One of the causes that its chain ends in.
    enum class Visit : std::uint8_t { none, open, closed } visit = Visit::none;
  };
  using Blockers = std::map<Standing, std::vector<int>>;

  [[nodiscard]] Standing standing_in_collective(const Wait& wait, int rank) const {
    const Snapshot& theirs = picture_.snapshots[rank];
    if (is_shutdown(wait)) return theirs.leaving ? Standing::running : Standing::absent;
    for (const Wait& other : theirs.waits) {
      if (other.channel == wait.channel && is_collective(other.kind))
        return other.sequence == wait.sequence ? other.standing : Standing::running;
    }
    const auto count = std::ranges::find(theirs.counts, wait.channel, &ChannelCount::channel);
    if (count != theirs.counts.end() && count->submitted > wait.sequence) return Standing::running;
    if (count == theirs.counts.end() && theirs.partial) return Standing::unasked;
    return standing_of_absentee(theirs);
  }

  /// Only a receive knows that it has its message, until the data moves.
  [[nodiscard]] Standing standing_of_other_end(const Group& group) const {
    const Wait& wait = *group.wait;
    const Snapshot& theirs = picture_.snapshots[wait.peer];
    for (const Wait& other : theirs.waits) {
      const bool pair =
          wait.kind == Kind::send ? is_receive(other.kind) && other.matched : other.kind == Kind::send && wait.matched;
      if (pair && other.channel == wait.channel && other.peer == group.owner && other.tag == wait.tag)
        return other.standing;
    }
    if (wait.matched) return Standing::running;
    return standing_of_absentee(theirs);
  }

  [[nodiscard]] Blockers blockers(const Group& group) const {
    const Wait& wait = *group.wait;
    Blockers found;
    const auto note = [&](int rank, auto standing_if_it_answers) {
      const Standing standing =
          picture_.standings[rank] == Standing::running ? standing_if_it_answers() : picture_.standings[rank];
      if (standing != Standing::running) found[standing].push_back(rank);
    };
    if (is_collective(wait.kind) || is_shutdown(wait)) {
      std::vector<int> members = wait.members;
      if (members.empty()) {
        members.resize(picture_.snapshots.size());
        std::iota(members.begin(), members.end(), 0);
      }
      std::ranges::sort(members);
      for (const int rank : members) note(rank, [&] { return standing_in_collective(wait, rank); });
      return found;
    }
    if (wait.standing != Standing::running) found[wait.standing].push_back(group.owner);
    if (wait.peer != any_source && (found.empty() || picture_.standings[wait.peer] == Standing::silent))
      note(wait.peer, [&] { return standing_of_other_end(group); });
    return found;
  }

  /// What most likely keeps the rank from its part: the oldest of its late operations that something waits for, or
  /// else the oldest. A link of a chain can wait only for an older one.
  Group* group_behind(const Group& group, Standing standing, int rank) {
    const bool follows_earlier = standing == Standing::follows_operation || standing == Standing::behind;
    if (standing != Standing::absent && !follows_earlier) return nullptr;
    Group* oldest = nullptr;
    for (const Wait& wait : picture_.snapshots[rank].waits) {
      if (wait.waited < late_ || is_shutdown(wait)) continue;
      Group& next = groups_.at(key_of(wait, rank));
      if (follows_earlier && &next == &group) break;
      if (wait.awaited) return &next;
      if (oldest == nullptr) oldest = &next;
    }
    return oldest;
  }

  [[nodiscard]] std::string headline(const Group& group) const {
    const Wait& wait = *group.wait;
    std::vector<int> awaited;
    for (const auto& [standing, ranks] : blockers(group)) awaited.insert(awaited.end(), ranks.begin(), ranks.end());
    std::ranges::sort(awaited);
    const bool together = is_collective(wait.kind) || is_shutdown(wait);
    return fmt::format("{}{}{} has waited {}{}", is_shutdown(wait) ? "" : "channel " + quote(wait.channel_name) + ": ",
                       short_title(wait), together ? "" : " on " + ranks_in_words(group.ranks, picture_.processes),
                       seconds(wait.waited),
                       together && !awaited.empty() ? " for " + ranks_in_words(awaited, picture_.processes) : "");
  }

  /// A depth-first search from `group`, which visits each group once.
  void explain(Group& group, std::vector<Blame>& chain) {
    const Wait& wait = *group.wait;
    group.visit = Group::Visit::open;
    const std::size_t start = chain.size();
    const Blockers found = blockers(group);
    if (found.empty() && !is_shutdown(wait)) chain.push_back(no_blocker(group));
    for (const auto& [standing, ranks] : found) {
      using Edge = std::pair<Group*, std::vector<int>>;  // A group, and the ranks that it keeps away.
      std::vector<Edge> edges;
      for (const int rank : ranks) {
        Group* next = group_behind(group, standing, rank);
        auto edge = std::ranges::find(edges, next, &Edge::first);
        if (edge == edges.end()) edge = edges.insert(edge, {next, {}});
        edge->second.push_back(rank);
      }
      for (const auto& [next, absent] : edges) {
        chain.push_back({absent, subject(absent, picture_.processes) + " " + words_for(standing, wait.kind)});
        Blame& blame = chain.back();
        if (next == nullptr) {
          blame.cause = cause_of(standing);
          continue;
        }
        blame.text +=
            fmt::format("; it is in {} on {}{}, for {}", short_title(*next->wait), quote(next->wait->channel_name),
                        both_lists(*next->wait, wait), seconds(next->wait->waited));
        if (next->visit == Group::Visit::open) {
          blame.cause = "cycle";
          blame.text += group.awaited && next->awaited ? ", which closes a cycle"
                                                       : ", which closes a cycle, unless a thread is still computing";
        }
        if (next->visit == Group::Visit::closed) {
          blame.text += ", as above";
          blame.cause = next->cause;
        }
        if (next->visit == Group::Visit::none) explain(*next, chain);
      }
    }
    group.visit = Group::Visit::closed;
    if (chain.size() > start && !wait.near_misses.empty()) {
      chain[start].holder = group.owner;
      chain[start].receive = &wait;
    }
    for (const Blame& blame : std::span(chain).subspan(start)) {
      if (!blame.cause.empty() && (group.cause.empty() || group.cause == still_moving)) group.cause = blame.cause;
    }
  }

  static Blame no_blocker(const Group& group) {
    const Wait& wait = *group.wait;
    if (wait.kind == Kind::mpi_call)
      return {group.ranks, "MPI has not completed its request, or an earlier call waits", "mpi"};
    if (is_receive(wait.kind) && !wait.matched) return {group.ranks, no_message_words, "not_submitted"};
    return {group.ranks, moving_words, still_moving};
  }

  const Picture& picture_;
  Time late_;
  std::map<GroupKey, Group> groups_;
};

}  // namespace

bool Finding::stuck() const {
  return std::ranges::any_of(chain,
                             [](const Blame& blame) { return !blame.cause.empty() && blame.cause != still_moving; });
}

std::vector<Finding> diagnose(const Picture& picture, Time late) { return WaitGraph(picture, late).findings(); }

std::vector<Blame> chain_behind(const Picture& picture, Time late, int rank, const Wait& wait) {
  return WaitGraph(picture, late).chain_behind(rank, wait);
}

std::string lines_of_near_misses(int rank, const Wait& receive, std::string_view indent) {
  std::string text;
  for (const NearMiss& miss : receive.near_misses)
    text += fmt::format("\n{}rank {} holds {}", indent, rank, in_words(miss, receive.channel_name));
  return text;
}

std::string lines_of(std::span<const Blame> chain, std::string_view indent) {
  constexpr std::size_t at_each_end = 4;
  const bool cut = chain.size() > 2 * at_each_end + 1;
  std::string text;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (!cut || i < at_each_end || i >= chain.size() - at_each_end) {
      text += fmt::format("\n{}{}", indent, chain[i].text);
      if (chain[i].receive != nullptr)
        text += lines_of_near_misses(chain[i].holder, *chain[i].receive, std::string(indent) + "  ");
    }
    if (cut && i == at_each_end)
      text += fmt::format("\n{}... {} more steps ...", indent, chain.size() - 2 * at_each_end);
  }
  return text;
}

std::string subject(std::span<const int> ranks, std::span<const ProcessId> processes) {
  return (ranks.size() > 1 ? "each of " : "") + ranks_in_words(ranks, processes);
}

std::string ranks_in_words(std::span<const int> ranks, std::span<const ProcessId> processes) {
  constexpr int most_runs = 6;
  if (ranks.size() == 1) return fmt::format("rank {}{}", ranks[0], whereabouts(processes, ranks[0]));
  std::string text = "ranks " + runs_of(ranks, most_runs).text;
  std::set<std::string_view> hosts;
  for (const int rank : ranks) hosts.insert(processes[rank].host);
  if (hosts.contains("")) return text;
  return text + (hosts.size() == 1 ? fmt::format(" (on {})", printable(*hosts.begin()))
                                   : fmt::format(" (on {} hosts)", hosts.size()));
}

}  // namespace towline
