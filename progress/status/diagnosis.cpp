#include "progress/status/diagnosis.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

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
    case Standing::leaving: return "shutting_down";
    case Standing::silent: return "frozen";
    default: return "unknown";
  }
}

bool is_shutdown(const Wait& wait) { return wait.kind == Kind::close; }

/// Such as "all_reduce #412" or "recv from rank 2, tag 7,".
std::string short_title(const Wait& wait) {
  if (is_shutdown(wait)) return "shutdown";
  if (is_collective(wait.kind)) return fmt::format("{} #{}", name_of(wait.kind), wait.sequence + 1);
  if (!is_point_to_point(wait.kind)) return std::string(name_of(wait.kind));
  return fmt::format("{} {} {}, {},", name_of(wait.kind), wait.kind == Kind::send ? "to" : "from",
                     wait.peer == any_source ? "any rank" : fmt::format("rank {}", wait.peer),
                     wait.tag == any_tag ? "any tag" : fmt::format("tag {}", wait.tag));
}

/// Waits that are alike on several ranks are explained together.
using Likeness = std::tuple<int, std::uint64_t, std::uint64_t, int, int, int>;

Likeness likeness_of(const Wait& wait, int rank) {
  if (is_shutdown(wait)) return {2, 0, 0, 0, 0, 0};
  if (is_collective(wait.kind)) return {0, wait.channel, wait.sequence, 0, 0, 0};
  const bool own_affair = wait.standing != Standing::running || wait.matched || wait.kind == Kind::mpi_call;
  return {1, wait.channel, static_cast<int>(wait.kind), wait.peer, wait.tag, own_affair ? rank : -1};
}

class Detective {
 public:
  Detective(const Picture& picture, Time late) : picture_(picture), late_(late) {
    for (int rank = 0; rank < std::ssize(picture.snapshots); ++rank) {
      for (const Wait& wait : picture.snapshots[rank].waits) {
        if (wait.waited < late) continue;
        Case& one = cases_[likeness_of(wait, rank)];
        if (one.wait == nullptr || wait.waited > one.wait->waited) {
          one.wait = &wait;
          one.owner = rank;
        }
        one.awaited |= wait.awaited;
        if (one.ranks.empty() || one.ranks.back() != rank) one.ranks.push_back(rank);
      }
    }
  }

  std::vector<Finding> findings() {
    std::vector<Case*> order;
    for (auto& [likeness, one] : cases_) {
      order.push_back(&one);
      for (const auto& [standing, ranks] : culprits(one)) {
        for (const int rank : ranks) {
          if (Case* next = case_behind(one, standing, rank)) next->is_a_reason = true;
        }
      }
    }
    // A chain reads best from its far end, and a cycle from a collective.
    std::ranges::stable_sort(order, {}, [](const Case* one) { return one->is_a_reason; });
    std::vector<Finding> findings;
    for (Case* one : order) {
      if (one->visit != Case::Visit::none) continue;
      Finding finding{one->wait, one->ranks, headline(*one), {}};
      explain(*one, finding.chain);
      if (!finding.chain.empty()) findings.push_back(std::move(finding));
    }
    return findings;
  }

  std::vector<Blame> chain_behind(int rank, const Wait& wait) {
    std::vector<Blame> chain;
    if (const auto found = cases_.find(likeness_of(wait, rank)); found != cases_.end()) explain(found->second, chain);
    return chain;
  }

 private:
  struct Case {
    const Wait* wait = nullptr;  ///< The longest of them.
    int owner = 0;
    std::vector<int> ranks;
    bool awaited = false;
    bool is_a_reason = false;
    std::string_view cause;  ///< One of those that its chain ends in.
    enum class Visit : std::uint8_t { none, open, closed } visit = Visit::none;
  };
  using Culprits = std::map<Standing, std::vector<int>>;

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
    return theirs.leaving ? Standing::leaving : Standing::absent;
  }

  /// Only a receive knows that it has its message, until the data moves.
  [[nodiscard]] Standing standing_of_other_end(const Case& one) const {
    const Wait& wait = *one.wait;
    const Snapshot& theirs = picture_.snapshots[wait.peer];
    for (const Wait& other : theirs.waits) {
      const bool pair =
          wait.kind == Kind::send ? is_receive(other.kind) && other.matched : other.kind == Kind::send && wait.matched;
      if (pair && other.channel == wait.channel && other.peer == one.owner && other.tag == wait.tag)
        return other.standing;
    }
    if (wait.matched) return Standing::running;
    return theirs.leaving ? Standing::leaving : Standing::absent;
  }

  [[nodiscard]] Culprits culprits(const Case& one) const {
    const Wait& wait = *one.wait;
    Culprits found;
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
    if (wait.standing != Standing::running) found[wait.standing].push_back(one.owner);
    if (wait.peer != any_source && (found.empty() || picture_.standings[wait.peer] == Standing::silent))
      note(wait.peer, [&] { return standing_of_other_end(one); });
    return found;
  }

  /// What most likely keeps the rank from its part: the oldest of its late operations that something waits for, or
  /// else the oldest. A link of a chain can wait only for an older one.
  Case* case_behind(const Case& one, Standing standing, int rank) {
    const bool in_turn = standing == Standing::follows_operation || standing == Standing::behind;
    if (standing != Standing::absent && !in_turn) return nullptr;
    Case* oldest = nullptr;
    for (const Wait& wait : picture_.snapshots[rank].waits) {
      if (wait.waited < late_ || is_shutdown(wait)) continue;
      Case& next = cases_.at(likeness_of(wait, rank));
      if (in_turn && &next == &one) break;
      if (wait.awaited) return &next;
      if (oldest == nullptr) oldest = &next;
    }
    return oldest;
  }

  [[nodiscard]] std::string headline(const Case& one) const {
    const Wait& wait = *one.wait;
    std::vector<int> awaited;
    for (const auto& [standing, ranks] : culprits(one)) awaited.insert(awaited.end(), ranks.begin(), ranks.end());
    std::ranges::sort(awaited);
    const bool together = is_collective(wait.kind) || is_shutdown(wait);
    return fmt::format("{}{}{} has waited {}{}", is_shutdown(wait) ? "" : "channel " + quote(wait.channel_name) + ": ",
                       short_title(wait), together ? "" : " on " + ranks_in_words(one.ranks, picture_.processes),
                       seconds(wait.waited),
                       together && !awaited.empty() ? " for " + ranks_in_words(awaited, picture_.processes) : "");
  }

  /// It visits each case once.
  void explain(Case& one, std::vector<Blame>& chain) {
    const Wait& wait = *one.wait;
    one.visit = Case::Visit::open;
    const std::size_t start = chain.size();
    const Culprits found = culprits(one);
    if (found.empty() && !is_shutdown(wait)) chain.push_back(nobody_at_fault(one));
    for (const auto& [standing, ranks] : found) {
      std::vector<std::pair<Case*, std::vector<int>>> groups;
      for (const int rank : ranks) {
        Case* next = case_behind(one, standing, rank);
        const auto group = std::ranges::find(groups, next, [](const auto& each) { return each.first; });
        (group != groups.end() ? *group : groups.emplace_back(next, std::vector<int>())).second.push_back(rank);
      }
      for (const auto& [next, group] : groups) {
        Blame& blame =
            chain.emplace_back(Blame{group, subject(group, picture_.processes) + " " + words_for(standing, wait.kind)});
        if (next == nullptr) {
          blame.cause = cause_of(standing);
          continue;
        }
        blame.text += fmt::format("; it is in {} on {}, for {}", short_title(*next->wait),
                                  quote(next->wait->channel_name), seconds(next->wait->waited));
        if (next->visit == Case::Visit::open) {
          blame.cause = "cycle";
          blame.text += one.awaited && next->awaited ? ", which closes a cycle"
                                                     : ", which closes a cycle, unless a thread is still computing";
        }
        if (next->visit == Case::Visit::closed) {
          blame.text += ", as above";
          blame.cause = next->cause;
        }
        if (next->visit == Case::Visit::none) explain(*next, chain);
      }
    }
    one.visit = Case::Visit::closed;
    for (const Blame& blame : std::span(chain).subspan(start)) {
      if (!blame.cause.empty() && (one.cause.empty() || one.cause == still_moving)) one.cause = blame.cause;
    }
  }

  static Blame nobody_at_fault(const Case& one) {
    const Wait& wait = *one.wait;
    if (wait.kind == Kind::mpi_call)
      return {one.ranks, "MPI has not completed its request, or an earlier call waits", "mpi"};
    if (is_receive(wait.kind) && !wait.matched) return {one.ranks, no_message_words, "not_submitted"};
    return {one.ranks, moving_words, still_moving};
  }

  const Picture& picture_;
  Time late_;
  std::map<Likeness, Case> cases_;
};

}  // namespace

bool Finding::stuck() const {
  return std::ranges::any_of(chain,
                             [](const Blame& blame) { return !blame.cause.empty() && blame.cause != still_moving; });
}

std::vector<Finding> diagnose(const Picture& picture, Time late) { return Detective(picture, late).findings(); }

std::vector<Blame> chain_behind(const Picture& picture, Time late, int rank, const Wait& wait) {
  return Detective(picture, late).chain_behind(rank, wait);
}

std::string lines_of(std::span<const Blame> chain, std::string_view indent) {
  constexpr std::size_t at_each_end = 4;
  const bool cut = chain.size() > 2 * at_each_end + 1;
  std::string text;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (!cut || i < at_each_end || i >= chain.size() - at_each_end)
      text += fmt::format("\n{}{}", indent, chain[i].text);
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
  std::string text = "ranks ";
  for (std::size_t first = 0, last = 0, runs = 0; first < ranks.size(); first = ++last) {
    if (++runs > most_runs) {
      text += fmt::format(" and {} more", ranks.size() - first);
      break;
    }
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text +=
        fmt::format("{}{}{}", first > 0 ? ", " : "", ranks[first], last > first ? fmt::format("-{}", ranks[last]) : "");
  }
  std::set<std::string_view> hosts;
  for (const int rank : ranks) hosts.insert(processes[rank].host);
  if (hosts.contains("")) return text;
  return text + (hosts.size() == 1 ? fmt::format(" (on {})", printable(*hosts.begin()))
                                   : fmt::format(" (on {} hosts)", hosts.size()));
}

}  // namespace towline
