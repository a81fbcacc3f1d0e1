#include "status/output.hpp"

#include <set>

namespace towline::status {
namespace {

constexpr std::size_t most_findings = 4;
constexpr std::size_t most_others = 3;

double in_seconds(Time time) { return std::chrono::duration<double>(time).count(); }

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// A line for each of the first `most`, and one for the rest.
template <class Range, class F>
std::string listed(const Range& items, std::size_t most, std::string_view noun, F line) {
  std::string text;
  std::size_t count = 0;
  for (const auto& item : items) {
    if (++count <= most) text += line(item) + '\n';
  }
  return count > most ? text + fmt::format("and {}, which --json lists\n", counted(count - most, noun)) : text;
}

template <class Range, class F>
std::string json_array(const Range& items, F element) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? 0 : 1, ',').append(element(item));
  return fmt::format("[{}]", text);
}

std::string json_ranks(const std::vector<int>& ranks) {
  return json_array(ranks, [](int rank) { return std::to_string(rank); });
}

std::string json_of(const Finding& finding) {
  const Wait& wait = *finding.wait;
  const auto step = [](const Blame& blame) {
    return fmt::format(R"({{"ranks":{},"cause":{},"text":{}}})", json_ranks(blame.ranks),
                       blame.cause.empty() ? "null" : json(blame.cause), json(blame.text));
  };
  return fmt::format(
      R"({{"channel":{},"operation":{},"number":{},"ranks":{},"waited_seconds":{:.3f},"stuck":{},"chain":{}}})",
      wait.kind != Kind::close ? json(wait.channel_name) : "null", json(wait.call),
      is_collective(wait.kind) ? std::to_string(wait.sequence + 1) : "null", json_ranks(finding.ranks),
      in_seconds(wait.waited), finding.stuck(), json_array(finding.chain, step));
}

}  // namespace

Report::Report(const Picture& picture, Time late)
    : picture_(picture), findings_(diagnose(picture, late)), stragglers_(find_stragglers(picture)) {
  std::stable_partition(findings_.begin(), findings_.end(), [](const Finding& finding) { return finding.stuck(); });
  for (int rank = 0; rank < std::ssize(picture.snapshots); ++rank) {
    for (const FailedChannel& channel : picture.snapshots[rank].failed)
      failed_[{channel.name, channel.report}].push_back(rank);
  }
}

std::vector<int> Report::ranks_that_are(Standing standing) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(picture_.standings); ++rank) {
    if (picture_.standings[rank] == standing) ranks.push_back(rank);
  }
  return ranks;
}

bool Report::stuck() const {
  return !ranks_that_are(Standing::silent).empty() || std::ranges::any_of(findings_, &Finding::stuck);
}

std::string Report::first_line() const {
  std::set<std::string_view> hosts;
  for (const ProcessId& process : picture_.processes) hosts.insert(process.host);
  std::string text = "job of " + counted(picture_.standings.size(), "rank");
  if (!hosts.contains("")) text += " on " + counted(hosts.size(), "host");
  if (ranks_that_are(Standing::running).size() == picture_.standings.size()) return text + ", all answering\n";
  for (const Standing standing : {Standing::silent, Standing::unasked}) {
    const std::vector<int> ranks = ranks_that_are(standing);
    if (!ranks.empty()) text += fmt::format("\n{} {}", subject(ranks, picture_.processes), words_for(standing, {}));
  }
  return text + '\n';
}

std::string Report::as_text() const {
  std::string text = first_line();
  text += listed(findings_, most_findings, "more late operation",
                 [](const Finding& finding) { return finding.headline + lines_of(finding.chain, "  "); });
  text += listed(failed_, most_others, "more failed channel", [](const auto& entry) {
    std::string report = entry.first.second;
    std::ranges::replace(report, '\n', ' ');
    return fmt::format("channel {} has failed: {}", quote(entry.first.first), printable(report));
  });
  if (stuck()) return text;

  Rates sum;
  for (const Snapshot& snapshot : picture_.snapshots) {
    sum.operations += snapshot.rates.operations;
    sum.bytes_sent += snapshot.rates.bytes_sent;
  }
  const auto answering = static_cast<double>(std::max<std::size_t>(ranks_that_are(Standing::running).size(), 1));
  text += fmt::format("nothing is stuck: a rank finishes {:.1f} operations/s, and sends {:.3g} MB/s\n",
                      sum.operations / answering, sum.bytes_sent / answering / 1e6);
  return text + listed(stragglers_, most_others, "more slow host", [&](const Stragglers& group) {
           return fmt::format("{} was last into {} of the {} recent collectives that kept ranks waiting, by {:.1f} ms",
                              subject(group.ranks, picture_.processes), group.times, group.of,
                              in_seconds(group.late) * 1e3);
         });
}

std::string Report::as_json() const {
  const auto rank_object = [this, rank = -1](const Snapshot& snapshot) mutable {
    const ProcessId& process = picture_.processes[++rank];
    const Standing standing = picture_.standings[rank];
    const char* state =
        standing == Standing::silent
            ? "frozen"
            : (standing != Standing::running ? "unknown" : (snapshot.leaving ? "shutting_down" : "running"));
    return fmt::format(R"({{"rank":{},"host":{},"pid":{},"state":"{}","pending":{},"operations_per_second":{:.3f},)"
                       R"("bytes_sent_per_second":{:.0f},"bytes_received_per_second":{:.0f}}})",
                       rank, process.pid != 0 ? json(process.host) : "null",
                       process.pid != 0 ? std::to_string(process.pid) : "null", state, snapshot.pending,
                       snapshot.rates.operations, snapshot.rates.bytes_sent, snapshot.rates.bytes_received);
  };
  const auto failure = [](const auto& entry) {
    return fmt::format(R"({{"channel":{},"ranks":{},"report":{}}})", json(entry.first.first), json_ranks(entry.second),
                       json(entry.first.second));
  };
  const auto habit = [](const Stragglers& group) {
    return fmt::format(R"({{"ranks":{},"times":{},"of":{},"late_seconds":{:.6f}}})", json_ranks(group.ranks),
                       group.times, group.of, in_seconds(group.late));
  };
  return fmt::format(R"({{"stuck":{},"ranks":{},"waits":{},"failed_channels":{},"habitually_last":{}}})", stuck(),
                     json_array(picture_.snapshots, rank_object), json_array(findings_, json_of),
                     json_array(failed_, failure), json_array(stragglers_, habit));
}

}  // namespace towline::status
