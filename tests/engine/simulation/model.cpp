// What each call must give, worked out from the program alone.

#include <algorithm>
#include <numeric>
#include <set>

#include "program.hpp"

namespace towline::simulation {
namespace {

/// The calls of one item, by rank in the channel.
using Calls = std::map<int, const Operation*>;

std::vector<std::uint32_t> expected_result(const Operation& mine, const Calls& calls) {
  const int size = static_cast<int>(calls.size());
  const Kind kind = mine.kind;
  std::vector<std::uint32_t> result(mine.out_count);
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = mine.input(kind == Kind::broadcast ? mine.rank : mine.member, i);
  const bool to_root = kind == Kind::reduce || kind == Kind::gather || kind == Kind::gather_v;
  if (kind == Kind::barrier || kind == Kind::broadcast || (to_root && mine.member != mine.rank)) return result;

  if (reduces(kind)) {
    const std::size_t start = kind == Kind::reduce_scatter ? mine.member * result.size() : 0;
    const int terms = scans(kind) ? mine.member + (kind == Kind::scan ? 1 : 0) : size;
    for (std::size_t i = 0; i < result.size(); ++i) {
      result[i] = 0;
      for (int rank = 0; rank < terms; ++rank) {
        const std::uint32_t value = mine.input(rank, start + i);
        result[i] = mine.op == Op::sum ? result[i] + value : std::max(result[i], value);
      }
      if (mine.twice && mine.op == Op::sum) result[i] *= size;
    }
    return result;
  }

  result.clear();
  for (const auto& [rank, theirs] : calls) {
    if ((kind == Kind::scatter || kind == Kind::scatter_v) && rank != mine.rank) continue;
    const std::vector<std::int64_t>& counts = theirs->in_counts;
    const auto slice = counts.begin() + (counts.size() == 1 ? 0 : mine.member);
    const std::int64_t start = std::reduce(counts.begin(), slice);
    for (std::int64_t i = 0; i < *slice; ++i) result.push_back(mine.input(rank, start + i));
  }
  return result;
}

bool has_lost_member(const Program& program, int channel) {
  const std::vector<int>& members = *program.channels[channel];
  return std::ranges::any_of(members, [&](int one) {
    return !program.lost[one].empty() &&
           std::ranges::any_of(members, [&](int other) { return program.parted(one, other); });
  });
}

/// A barrier ends alike on any two ranks that have not lost each other.
void check_barrier(const Program& program, const Calls& calls) {
  const std::vector<int>& members = *program.channels[calls.begin()->second->channel];
  for (const auto& [one, succeeded] : calls) {
    if (succeeded->failure || succeeded->kind != Kind::barrier) continue;
    for (const auto& [other, call] : calls)
      insist(!call->failure || program.parted(members[one], members[other]), "a barrier divided the survivors");
  }
}

void check_collectives(const Program& program) {
  std::map<int, Calls> items;
  std::map<int, std::set<std::string>> reports;
  for (const auto& list : program.operations) {
    for (const Operation& operation : list) {
      if (!is_collective(operation.kind) || !operation.submitted) continue;
      items[operation.item][operation.member] = &operation;
      if (!operation.failure) continue;
      const bool own_error = operation.failure->text.ends_with("this rank has closed the channel");
      const bool all_there = !has_lost_member(program, operation.channel);
      if (!own_error && all_there) reports[operation.channel].insert(operation.failure->text);
      insist(program.faults.unpredictable() || operation.failure->code == Errc::mismatch,
             "not a mismatch: " + operation.failure->text);
    }
  }
  for (const auto& [item, calls] : items) {
    check_barrier(program, calls);
    const bool some_succeeded = std::ranges::any_of(calls, [](const auto& call) { return !call.second->failure; });
    for (const auto& [rank, call] : calls) {
      const bool excused = call->failed_with(Errc::peer_lost) && has_lost_member(program, call->channel);
      const bool agrees = !call->failure || !some_succeeded || excused;
      insist(agrees || program.copy_failed, "a collective succeeded on some of its ranks alone");
      if (call->failure) continue;
      insist(calls.size() == program.channels[call->channel]->size(), "a collective succeeded without all its ranks");
      insist(call->result == expected_result(*call, calls),
             fmt::format("a wrong result of {}, item {}, on rank {} of {}", name_of(call->kind), item, rank,
                         calls.size()));
    }
  }
  for (const auto& [channel, texts] : reports) {
    insist(texts.size() == 1, "two reports for one channel:\n" + *texts.begin() + "\n" + *texts.rbegin());
  }
}

bool can_match(const Operation& receive, const Operation& send) {
  return receive.channel == send.channel && receive.member == send.rank &&
         (receive.rank == any_source || receive.rank == send.member) &&
         (receive.tag == any_tag || receive.tag == send.tag);
}

/// A send that succeeded, or whose receiver was lost.
struct Sent {
  const Operation* send;
  std::size_t order;
  const Operation* taker = nullptr;
};

bool turned_down(const Operation& receive) {
  return receive.failed_with(Errc::truncated) && !receive.error_was_passed_on();
}

/// Pairs the receives with the sends, which their sizes name. A failed send, which a retry may share its size with, has
/// no part in that.
std::map<std::size_t, Sent> pair_up(const Program& program) {
  std::map<std::size_t, Sent> by_size;
  bool stepped_back = false;
  for (const auto& list : program.operations) {
    for (const Operation& send : list) {
      stepped_back |= send.kind == Kind::send && send.failure && (send.timeout != never || send.hurried);
      if (send.kind == Kind::send && send.submitted && (!send.failure || send.failed_with(Errc::peer_lost)))
        by_size.insert({4 * send.in_count, {&send, by_size.size()}});
    }
  }
  for (const auto& list : program.operations) {
    for (const Operation& receive : list) {
      if (!is_receive(receive.kind) || !receive.submitted || (receive.failure && !turned_down(receive))) continue;
      const auto sent = by_size.find(receive.status.bytes);
      // A send can fail with its channel or its GPU just as a receive finds it too large. Neither end then succeeds.
      if (sent == by_size.end() && turned_down(receive) && (program.faults.unpredictable() || program.faults.mismatch))
        continue;
      insist(sent != by_size.end(), "a message came whose send did not succeed");
      insist(std::exchange(sent->second.taker, &receive) == nullptr, "a message came twice");
      const Operation& send = *sent->second.send;
      insist(can_match(receive, send) && receive.status.source == send.member && receive.status.tag == send.tag,
             fmt::format("a wrong match: item {} of rank {} got item {}, from rank {} with tag {}", receive.item,
                         receive.member, send.item, receive.status.source, receive.status.tag));
      if (receive.failure) continue;
      insist(receive.result.size() == (receive.kind == Kind::recv ? receive.out_count : send.in_count), "a wrong size");
      // A receive that lost its sender may hold a part of that message beyond the end of this one.
      const std::size_t checked = stepped_back ? send.in_count : receive.result.size();
      for (std::size_t i = 0; i < checked; ++i) {
        if (receive.result[i] == (i < send.in_count ? send.input(send.member, i) : receive.input(receive.member, i)))
          continue;
        insist(false, fmt::format("element {} is wrong in the buffer of a message of {}", i, send.in_count));
      }
    }
  }
  return by_size;
}

/// Every send that succeeded was received, turned down, or never asked for. No receive passed over an older one.
void check_messages(const Program& program) {
  const std::map<std::size_t, Sent> by_size = pair_up(program);
  const bool orderly = !program.faults.gpu;
  std::vector<std::size_t> kept(program.size);
  std::vector<std::size_t> kept_or_dropped(program.size);
  for (const auto& [bytes, sent] : by_size) {
    const Operation& send = *sent.send;
    const int receiver = (*program.channels[send.channel])[send.rank];
    const bool parted = program.parted((*program.channels[send.channel])[send.member], receiver);
    if (send.failure && !parted) {
      insist(sent.taker == nullptr || turned_down(*sent.taker), "a message came whose send did not succeed");
      continue;
    }
    const bool dropped = sent.taker == nullptr && (parted || program.closed.contains({receiver, send.channel}));
    kept[receiver] += sent.taker == nullptr && !dropped ? 1 : 0;
    kept_or_dropped[receiver] += sent.taker == nullptr ? 1 : 0;
    for (const Operation& receive : program.operations[receiver]) {
      if (&receive == sent.taker || dropped || !orderly) break;
      if (!is_receive(receive.kind) || !receive.submitted || !can_match(receive, send)) continue;
      if (!receive.failure) {
        const Sent& preferred = by_size.at(receive.status.bytes);
        insist(preferred.send->member != send.member || preferred.order < sent.order, "messages matched out of order");
        continue;
      }
      const std::string& text = receive.failure->text;
      // One that fails while gated gives its message back, perhaps when later ones have been taken.
      const bool unwound = text.starts_with("recv") && text.find("an exception unwound") != std::string::npos;
      if (unwound || text.find("it follows a future") != std::string::npos) break;
      const bool found_none = text.starts_with("recv") && (receive.failure->code == Errc::shutdown ||
                                                           text.find(", which has ") != std::string::npos);
      insist(!found_none, "a receive gave up though its message was sent: " + text);
    }
  }
  for (int rank = 0; rank < program.size; ++rank) {
    insist(program.untaken[rank] >= kept[rank], "a message was lost");
    insist(program.untaken[rank] <= kept_or_dropped[rank], "a message is held whose send did not succeed");
  }
}

/// A rank is lost only after a silence, to which a question and its answer may each add a link's delay.
void check_losses(const Program& program) {
  std::set<int> all;
  for (const std::set<int>& known : program.lost) all.insert(known.begin(), known.end());
  const bool broken = program.faults.death || program.faults.broken_link;
  insist(all.empty() || broken || 2 * program.delays >= program.config.lost_after - std::chrono::milliseconds(50),
         "a rank that answers was lost");
  for (const auto& list : program.operations) {
    for (const Operation& operation : list)
      insist(!all.empty() || !operation.failed_with(Errc::peer_lost), "peer_lost, though no rank is");
  }
}

}  // namespace

void check(const Program& program) {
  for (const auto& list : program.operations) {
    for (const Operation& operation : list) {
      insist(operation.submitted || program.faults.unpredictable(), "a rank never got through its program");
      if (!operation.submitted) continue;
      insist(operation.collected, "a future never became ready");
      for (const auto* buffer : {&operation.in, &operation.out})
        insist(std::ranges::count(*buffer, poison) == std::ssize(*buffer), "a buffer was written after its future");
      insist(operation.cancelled == (operation.failed_with(Errc::cancelled) && !operation.error_was_passed_on()),
             "cancel lied");
      if (operation.failure) insist(operation.may_fail, "an error with no fault behind it: " + operation.failure->text);
      if (operation.failure && operation.failure->code == Errc::timeout && is_point_to_point(operation.kind)) {
        const std::string& text = operation.failure->text;
        const bool own = (operation.timeout != never || operation.hurried) &&
                         text.starts_with(operation.kind == Kind::send ? "send" : "recv");
        insist(own || operation.error_was_passed_on(), "one end's timeout failed the other: " + text);
      }
      insist(operation.failure || !operation.must_fail, "a collective succeeded though ranks disagreed");
    }
  }
  check_losses(program);
  check_collectives(program);
  check_messages(program);
}

}  // namespace towline::simulation
