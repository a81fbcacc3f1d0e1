#include "status/output.hpp"

#include <cmath>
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

double rounded(double value, int decimals) {
  const double scale = std::pow(10, decimals);
  return std::round(value * scale) / scale;
}

Json value_or_null(bool has_value, const Json& value) { return has_value ? value : Json(); }

const char* state_of(Standing standing, const Snapshot& snapshot) {
  if (standing == Standing::silent) return "frozen";
  if (standing != Standing::running) return "unknown";
  return snapshot.leaving ? "shutting_down" : "running";
}

Json json_of_near_misses(const Wait* receive) {
  Json list = Json::array();
  if (receive == nullptr) return list;
  for (const NearMiss& miss : receive->near_misses) {
    list.push_back({{"channel", miss.channel_name},
                    {"source", miss.source},
                    {"tag", miss.tag},
                    {"count", miss.count},
                    {"bytes", miss.bytes}});
  }
  return list;
}

Json json_of_rank(const Picture& picture, int rank) {
  const ProcessId& process = picture.processes[rank];
  const Snapshot& snapshot = picture.snapshots[rank];
  Json listeners = Json::array();
  for (const Wait& wait : snapshot.listeners)
    listeners.push_back(
        {{"channel", wait.channel_name}, {"operation", wait.call}, {"held", json_of_near_misses(&wait)}});
  return {{"rank", rank},
          {"host", value_or_null(process.pid != 0, process.host)},
          {"pid", value_or_null(process.pid != 0, process.pid)},
          {"state", state_of(picture.standings[rank], snapshot)},
          {"pending", snapshot.pending},
          {"listeners", listeners},
          {"operations_per_second", rounded(snapshot.rates.operations, 3)},
          {"bytes_sent_per_second", std::llround(snapshot.rates.bytes_sent)},
          {"bytes_received_per_second", std::llround(snapshot.rates.bytes_received)}};
}

Json json_of(const Finding& finding) {
  const Wait& wait = *finding.wait;
  Json chain = Json::array();
  for (const Blame& step : finding.chain) {
    const Json cause = value_or_null(!step.cause.empty(), step.cause);
    chain.push_back(
        {{"ranks", step.ranks}, {"cause", cause}, {"text", step.text}, {"held", json_of_near_misses(step.receive)}});
  }
  return {{"channel", value_or_null(wait.kind != Kind::close, wait.channel_name)},
          {"operation", wait.call},
          {"number", value_or_null(is_collective(wait.kind), wait.sequence + 1)},
          {"ranks", finding.ranks},
          {"waited_seconds", rounded(in_seconds(wait.waited), 3)},
          {"stuck", finding.stuck()},
          {"held", json_of_near_misses(&wait)},
          {"chain", chain}};
}

Json json_of(const Stragglers& group) {
  return {{"ranks", group.ranks},
          {"times", group.times},
          {"of", group.of},
          {"late_seconds", rounded(in_seconds(group.late), 6)}};
}

}  // namespace

Report::Report(const Picture& picture, Time late)
    : picture_(picture), late_(late), findings_(diagnose(picture, late)), stragglers_(find_stragglers(picture)) {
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

std::optional<Time> Report::all_listen_for() const {
  Time quiet = never;
  for (const Snapshot& snapshot : picture_.snapshots) {
    if (snapshot.listeners.empty() || !snapshot.waits.empty()) return std::nullopt;
    quiet = std::min(quiet, snapshot.quiet);
  }
  return quiet >= late_ ? std::optional(quiet) : std::nullopt;
}

std::string Report::listening_lines(Time quiet) const {
  bool from_any_rank = true;
  std::vector<std::string> holdings;
  for (int rank = 0; rank < std::ssize(picture_.snapshots); ++rank) {
    for (const Wait& wait : picture_.snapshots[rank].listeners) {
      from_any_rank &= wait.peer == any_source;
      if (wait.near_misses.empty()) continue;
      holdings.push_back(fmt::format("  rank {} is in {} on {}{}", rank, printable(wait.call), quote(wait.channel_name),
                                     lines_of_near_misses(rank, wait, "    ")));
    }
  }
  return fmt::format(
             "every rank waits in a receive {}, and nothing has moved for {}: that is a deadlock, unless a "
             "thread is still computing\n",
             from_any_rank ? "from any rank" : "with no timeout", seconds(quiet)) +
         listed(holdings, most_others, "more such listener", std::identity());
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
  if (const std::optional<Time> quiet = all_listen_for()) return text + listening_lines(*quiet);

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

Json Report::as_json() const {
  const std::optional<Time> quiet = all_listen_for();
  Json job{{"stuck", stuck()},
           {"all_listen_seconds", value_or_null(quiet.has_value(), rounded(in_seconds(quiet.value_or(Time{})), 3))},
           {"ranks", Json::array()},
           {"waits", Json::array()},
           {"failed_channels", Json::array()},
           {"habitually_last", Json::array()}};
  for (int rank = 0; rank < std::ssize(picture_.snapshots); ++rank)
    job["ranks"].push_back(json_of_rank(picture_, rank));
  for (const Finding& finding : findings_) job["waits"].push_back(json_of(finding));
  for (const auto& [failure, ranks] : failed_) {
    const auto& [channel, report] = failure;
    job["failed_channels"].push_back({{"channel", channel}, {"ranks", ranks}, {"report", report}});
  }
  for (const Stragglers& group : stragglers_) job["habitually_last"].push_back(json_of(group));
  return job;
}

}  // namespace towline::status
