// What a runtime records: counters, pending operations, the log and the trace.

#include <mpi.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#define BOOST_BIND_GLOBAL_PLACEHOLDERS  // Or Boost 1.74 warns of its own header.
#include <boost/property_tree/json_parser.hpp>

#include "api/job.hpp"

namespace {

/// A file that all ranks share, with what an earlier job left in it. Rank 0 removes it.
class TraceFile {
 public:
  explicit TraceFile(const char* name) {
    const Job job;
    int pid = getpid();
    job.world.broadcast(one(pid), 0).get();
    owner_ = job.rank == 0;
    path = std::filesystem::temp_directory_path() / (std::to_string(pid) + " towline " + name + ".json");
    if (owner_) std::ofstream(path) << std::string(100'000, '?');
    job.meet();
  }
  ~TraceFile() {
    if (owner_) unlink(path.c_str());
  }

  /// Each event's fields and arguments, once all ranks have written theirs. Throws if the file is not JSON.
  [[nodiscard]] std::vector<std::map<std::string, std::string>> events() const {
    MPI_Barrier(MPI_COMM_WORLD);
    boost::property_tree::ptree tree;
    boost::property_tree::read_json(path, tree);
    MPI_Barrier(MPI_COMM_WORLD);
    std::vector<std::map<std::string, std::string>> result;
    for (const auto& event : tree) {
      auto& fields = result.emplace_back();
      for (const auto& [key, value] : event.second) {
        fields[key] = value.data();
        for (const auto& [inner_key, inner] : value) {
          fields[inner_key] = inner.data();
          fields["text"] += inner.data() + "\n";
        }
      }
      fields["text"] += fields["name"] + "\n" + fields["cat"];
    }
    return result;
  }

  std::string path;

 private:
  bool owner_ = false;
};

}  // namespace

TEST_CASE("counters add up what was done", "[two]") {
  const Job job;
  Bytes data(job.large);
  when_all(std::vector<Future<void>>{job.world.send(pattern(job.large, 0), job.right),
                                     job.world.send(pattern(10, 0), job.right), job.world.recv(data, job.left),
                                     job.world.recv_message(job.left)})
      .get();
  job.world.recv_message(any_source).cancel();
  REQUIRE(eventually([&] { return job.runtime.counters().succeeded + job.runtime.counters().failed == 5; }));
  const towline::Counters counters = job.runtime.counters();
  REQUIRE(counters.submitted == 5);
  REQUIRE(counters.failed == 1);
  REQUIRE(counters.bytes_sent == job.large + 10);
  REQUIRE(counters.bytes_received == job.large + 10);
  REQUIRE(counters.chunks_sent >= 3);
  REQUIRE(counters.packets_sent >= 1);
  REQUIRE(counters.envelopes_sent >= counters.packets_sent);
  REQUIRE(counters.bytes_staged == 0);
  REQUIRE(counters.bytes_held == 0);
}

TEST_CASE("pending lists unfinished operations, oldest first") {
  const Job job;
  REQUIRE(job.runtime.pending().empty());
  std::vector<float> data(4);
  std::string label = "the caller's own string";
  const auto first = job.world.channel("inbox").recv(data, job.left, {.tag = 7, .label = label});
  label.assign(label.size(), '#');
  REQUIRE(job.runtime.pending().size() == 1);
  std::this_thread::sleep_for(10ms);
  const auto second = job.world.recv_message(any_source);

  const auto pending = job.runtime.pending();
  REQUIRE(pending.size() == 2);
  REQUIRE(pending[0].channel == "world/inbox");
  CAPTURE(pending[0].operation);
  for (const char* part : {"recv(4 x float32", "tag 7", "the caller's own string"}) {
    REQUIRE(contains(pending[0].operation, part));
  }
  REQUIRE(pending[0].state == "waiting for peer");
  REQUIRE(pending[0].age > pending[1].age);
  REQUIRE(pending[0].age >= 5ms);
  REQUIRE(pending[0].age < patience);
  REQUIRE(contains(pending[1].operation, "recv_message("));
  first.cancel();
  REQUIRE(job.runtime.pending().size() == 1);
}

TEST_CASE("a healthy run logs nothing") {
  const Log log;
  Job job;
  const auto listening = job.world.recv_message(any_source);
  job.require_usable(job.world);
  job.runtime.shutdown();
  CAPTURE(log.entries());
  REQUIRE(log.entries().empty());
}

TEST_CASE("a log sink is told each entry's level", "[two]") {
  using towline::LogLevel;
  std::mutex mutex;
  std::map<LogLevel, std::string> entries;
  const auto logged = [&](LogLevel level, std::string_view part) {
    return eventually([&] {
      const std::scoped_lock lock(mutex);
      return contains(entries[level], part);
    });
  };
  const Log restores_the_default;
  towline::set_log_sink([&](LogLevel level, std::string_view text) {
    const std::scoped_lock lock(mutex);
    entries[level] += text;
  });

  const Job job({.report_after = 20ms, .log_level = LogLevel::info});
  const auto slow = job.world.channel("slow").recv_message(job.rank, {.timeout = patience});
  expect_failure(Errc::mismatch, job.world.channel("wrong").barrier({.tag = job.rank}));
  REQUIRE(logged(LogLevel::warning, "world/slow"));
  REQUIRE(slow.cancel());
  if (job.rank != 0) return;
  REQUIRE(logged(LogLevel::info, "started"));
  REQUIRE(logged(LogLevel::error, "world/wrong"));
}

TEST_CASE("a log sink may throw or use the runtime") {
  const Log restores_the_default;
  const Job job({.report_after = 20ms});
  const auto heard = std::make_shared<std::atomic<int>>(0);
  towline::set_log_sink([heard, world = job.world](towline::LogLevel /*level*/, std::string_view /*text*/) {
    world.send(Bytes(), world.rank(), {.tag = 1}).wait_for(1ms);
    ++*heard;
    throw std::runtime_error("the sink is full");
  });
  for (int round = 1; round <= 2; ++round) {
    const auto late = job.world.recv_message(job.rank, {.tag = 2, .timeout = patience});
    REQUIRE(job.world.recv_message(job.rank, {.tag = 1}).wait_for(patience));
    REQUIRE(eventually([&] { return *heard >= round; }));
    late.cancel();
  }
}

TEST_CASE("the trace is one JSON file with every rank's phases, whatever the labels") {
  const std::string awkward = "\"}], \\u0041 \n\t\x01 é {} %s";
  const TraceFile file("phases");
  // A process's later runtimes add to the file.
  for (const char* run : {"first run", "second run"}) {
    const Job job({.trace = file.path});
    const Comm comm = job.world.channel(awkward);
    Bytes data(job.large);
    const auto received = comm.recv(data, job.left, {.label = run});
    comm.barrier({.label = awkward}).get();
    comm.barrier({.label = "not UTF-8: \xff\xc3 \xed\xa0\x80 \xe2\x82"}).get();
    comm.send(pattern(job.large, 0), job.right).get();
    received.get();
  }

  const Job job;
  std::map<std::string, std::set<std::string>> seen;
  for (auto& event : file.events()) {
    if (event["ph"] != "X") continue;
    REQUIRE(std::stod(event["ts"]) >= 0);
    REQUIRE(std::stod(event["dur"]) >= 0);
    for (const char* part :
         {"queued", "waiting for peer", "moving", "first run", "second run", "not UTF-8", "é {} %s"}) {
      if (contains(event["text"], part)) seen[event["pid"]].insert(part);
    }
  }
  REQUIRE(seen.size() == static_cast<std::size_t>(job.size));
  CAPTURE(seen[std::to_string(job.rank)]);
  REQUIRE(seen[std::to_string(job.rank)].size() == 7);
}

TEST_CASE("the trace ties each send to its receive, and has lanes by channel whose slices do not overlap") {
  const TraceFile file("arrows");
  int size = 0;
  {
    const Job job({.trace = file.path});
    size = job.size;
    const Comm halo = job.world.channel("halo");
    std::vector<Future<void>> all;
    for (const std::size_t bytes : {std::size_t{8}, job.large}) {
      all.push_back(halo.recv_message(any_source, {.label = "in " + std::to_string(bytes)}));
      all.push_back(halo.send(Bytes(bytes), job.right, {.label = "out " + std::to_string(bytes)}));
    }
    when_all(all).get();
  }
  auto events = file.events();
  std::map<std::string, std::string> lane_names;
  std::map<std::string, std::map<double, std::pair<double, std::string>>>
      lanes;  // Each slice's end and name, by its start.
  for (auto& event : events) {
    const std::string lane = event["pid"] + " " + event["tid"];
    if (event["ph"] == "M") lane_names[lane] = event["name"];
    if (event["channel"] != "world/halo") continue;
    REQUIRE(lane_names[lane] == "world/halo");
    const double start = std::stod(event["ts"]);
    REQUIRE((lanes[lane].empty() || lanes[lane].rbegin()->second.first <= start));
    lanes[lane][start] = {start + std::stod(event["dur"]), event["name"]};
  }
  std::map<std::string, std::map<std::string, std::string>> arrows;  // The slice at each end.
  for (auto& event : events) {
    auto& lane = lanes[event["pid"] + " " + event["tid"]];
    if (event["id"].empty() || lane.empty()) continue;
    const auto& [end, name] = std::prev(lane.upper_bound(std::stod(event["ts"])))->second;
    REQUIRE(std::stod(event["ts"]) < end);
    arrows[event["id"]][event["ph"]] = name;
  }
  REQUIRE(std::ssize(arrows) == 2 * size);
  for (auto& [id, ends] : arrows) REQUIRE("in" + ends["s"].substr(3) == ends["f"]);
}

TEST_CASE("the trace shows operations that failed", "[two]") {
  const Log log;
  const TraceFile file("failure");
  int size = 0;
  {
    const Job job({.trace = file.path});
    size = job.size;
    expect_failure(Errc::mismatch, job.world.barrier({.tag = job.rank, .label = "doomed"}));
  }
  std::set<std::string> ranks;
  for (auto& event : file.events()) {
    if (contains(event["text"], "doomed")) ranks.insert(event["pid"]);
  }
  REQUIRE(ranks.size() == static_cast<std::size_t>(size));
}

TEST_CASE("the trace gives each operation's channel, call, label and outcome") {
  const Log log;
  const TraceFile file("outcomes");
  {
    const Job job({.trace = file.path});
    const Comm comm = job.world.channel("traced");
    comm.barrier({.label = "done"}).get();
    expect_failure(Errc::timeout, comm.recv_message(any_source, {.timeout = 1ms, .label = "overdue"}));
    const auto withdrawn = comm.recv_message(any_source, {.label = "withdrawn"});
    job.meet();
    REQUIRE(withdrawn.cancel());
  }
  std::set<std::string> seen;
  for (auto& event : file.events()) {
    if (event["channel"] != "world/traced") continue;
    REQUIRE(contains(event["call"], event["label"] == "done" ? "barrier(" : "recv_message("));
    seen.insert(event["label"] + " " + event["outcome"]);
  }
  REQUIRE(seen == std::set<std::string>{"done succeeded", "overdue failed", "withdrawn cancelled"});
}
