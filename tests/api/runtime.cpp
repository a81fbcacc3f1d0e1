// The runtime itself: settings, start-up, the program's own MPI, counters, logs and the trace.

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <thread>

#define BOOST_BIND_GLOBAL_PLACEHOLDERS  // Or Boost 1.74 warns of its own header.
#include <boost/property_tree/json_parser.hpp>
#include <towline/mpi.hpp>

#include "api/job.hpp"

namespace {

using towline::Config;
using towline::Runtime;

/// Environment variables that are set for as long as it lives.
class Environment {
 public:
  explicit Environment(std::vector<std::pair<std::string, std::string>> variables) : variables_(std::move(variables)) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  Environment(const char* name, const char* value) : Environment({{std::string(name), value}}) {}
  ~Environment() {
    for (const auto& variable : variables_) unsetenv(variable.first.c_str());
  }

 private:
  std::vector<std::pair<std::string, std::string>> variables_;
};

Config config_with(const char* name, const char* value) {
  INFO(name << "=" << value);
  const Environment environment(name, value);
  return Runtime().config();
}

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

  /// Each event's fields that are not objects, once all ranks have written theirs. Throws if the file is not JSON.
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
        for (const auto& inner : value) fields["text"] += inner.second.data() + "\n";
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

TEST_CASE("sizes, times and switches are read as people type them", "[settings]") {
  const std::vector<std::pair<const char*, std::size_t>> sizes{
      {"64MiB", 64 << 20}, {" 64 mib\t", 64 << 20},        {"4096", 4096},    {"100 B", 100},
      {"1.5KiB", 1536},    {"5GiB", std::size_t{5} << 30}, {"1e6", 1'000'000}};
  for (const auto& [text, bytes] : sizes) {
    CAPTURE(text);
    REQUIRE(config_with("TOWLINE_MAX_MESSAGE_BYTES", text).max_message_bytes == bytes);
  }
  for (const char* text : {"64 mb", "64M", "64MB"}) {
    CAPTURE(text);
    const std::size_t bytes = config_with("TOWLINE_MAX_MESSAGE_BYTES", text).max_message_bytes;
    REQUIRE((bytes == 64 << 20 || bytes == 64'000'000));
  }
  const std::vector<std::pair<const char*, std::chrono::nanoseconds>> times{
      {"1.5s", 1500ms}, {" 250 MS ", 250ms}, {"2min", 2min}, {"1h", 1h}, {"900us", 900us}, {".5 s", 500ms}};
  for (const auto& [text, time] : times) {
    CAPTURE(text);
    REQUIRE(config_with("TOWLINE_TIMEOUT", text).timeout == time);
  }
  for (const char* text : {"TRUE", " yes", "On", "1 "}) {
    REQUIRE(config_with("TOWLINE_ALLOW_SINGLETONS", text).allow_singletons);
  }
  for (const char* text : {"False", "NO", "off", "0"}) REQUIRE_FALSE(config_with("TOWLINE_CUDA", text).cuda);
  REQUIRE(config_with("TOWLINE_LOG_LEVEL", " ERROR ").log_level == towline::LogLevel::error);
}

TEST_CASE("a bad setting is an error that names its variable", "[settings]") {
  const std::vector<std::pair<const char*, std::vector<const char*>>> settings{
      {"TOWLINE_CHUNK_BYTES", {"0", "-1", "lots", "64 furlongs", "1s", "1MiB 2", "nan", "1e30", "4GiB"}},
      {"TOWLINE_MAX_MESSAGE_BYTES", {"99999999999999999999999", "17179869184GiB"}},
      {"TOWLINE_TIMEOUT", {"-1s", "soon", "1MiB", "nan s", "1,5s"}},
      {"TOWLINE_WINDOW_CHUNKS", {"0", "1.5", "-8"}},
      {"TOWLINE_QUEUE_CAPACITY", {"0"}},
      {"TOWLINE_PROGRESS_CPU", {"100000", "-2", "first"}},
      {"TOWLINE_SPIN", {"maybe", "2"}},
      {"TOWLINE_LOG_LEVEL", {"loud"}},
      {"TOWLINE_TRACE", {"/dev/null/trace.json"}}};
  for (const auto& setting : settings) {
    for (const char* value : setting.second) {
      CAPTURE(setting.first, value);
      expect_error(Errc::invalid_argument, [&] { config_with(setting.first, value); }, {setting.first});
    }
  }
  expect_error(Errc::invalid_argument, [] { const Runtime runtime({.chunk_bytes = 0}); }, {"CHUNK_BYTES"});
  const Job job;
  job.require_usable(job.world);
}

TEST_CASE("every setting has a variable that overrides it, written as describe shows it", "[settings]") {
  const Config changed{.eager_bytes = 1000,
                       .credit_bytes = 3 << 19,
                       .chunk_bytes = 64 << 10,
                       .small_collective_bytes = 12'345,
                       .tcp_chunk_bytes = 4096,
                       .window_chunks = 3,
                       .queue_capacity = 100,
                       .timeout = towline::no_timeout,
                       .report_after = 1'234'567'891ns,
                       .abort_after = 90s,
                       .max_sleep = 250us,
                       .spin = true,
                       .progress_cpu = 0,
                       .max_pending = 1'000'001,
                       .max_channels = 77,
                       .max_message_bytes = (std::size_t{1} << 39) + 1,
                       .cuda = false,
                       .pinned_bytes = 1 << 20,
                       .allow_singletons = true,
                       .log_level = towline::LogLevel::off,
                       .trace = "/dev/null"};
  const auto variables = describe(changed);
  const auto defaults = describe(Config{});
  REQUIRE(variables.size() == 22);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    // Start-up refuses that one unless MPI supports CUDA.
    if (variables[i].first != "TOWLINE_CUDA_DIRECT") REQUIRE(variables[i].second != defaults[i].second);
  }
  const Environment environment(variables);
  const Config config = Runtime({.eager_bytes = 7}).config();
  REQUIRE(describe(config) == variables);
  REQUIRE(config.report_after == changed.report_after);
  REQUIRE(config.max_message_bytes == changed.max_message_bytes);
}

TEST_CASE("an unknown variable is a warning", "[settings]") {
  const Log log;
  config_with("TOWLINE_CHUNK_SIZE", "1MiB");
  REQUIRE(log.count("TOWLINE_CHUNK_SIZE") == 1);
}

TEST_CASE("ranks that disagree on a setting that shapes the wire all fail to start", "[two][defaults]") {
  const int rank = Job().rank;
  for (const char* name :
       {"TOWLINE_EAGER_BYTES", "TOWLINE_CREDIT_BYTES", "TOWLINE_CHUNK_BYTES", "TOWLINE_SMALL_COLLECTIVE_BYTES"}) {
    const auto start = [&] { config_with(name, rank == 1 ? "17KiB" : "16KiB"); };
    expect_error(Errc::mismatch, start, {name, "rank 1"});
  }
  const Job job({.window_chunks = 1 + 5 * static_cast<std::size_t>(rank), .queue_capacity = 8U << rank});
  job.world.send(pattern(8 * job.large, rank), job.right);
  REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 8 * job.large, job.left));
  job.require_usable(job.world);
}

TEST_CASE("a second runtime starts afresh, after the first or beside it") {
  Job first;
  first.world.send(pattern(1, 0), first.right);
  first.meet();
  {
    const Job beside;
    beside.world.send(pattern(2, 0), beside.right);
    REQUIRE(beside.world.recv_message(any_source).get().data.size() == 2);
  }
  first.require_usable(first.world);
  Runtime moved(std::move(first.runtime));
  on_threads(3, [&](int /*thread*/) { moved.shutdown(); });
  REQUIRE(moved.pending().empty());

  const Job after;
  REQUIRE(after.runtime.counters().submitted == 0);
  after.world.send(pattern(3, 0), after.right);
  REQUIRE(after.world.recv_message(any_source).get().data.size() == 3);
  expect_failure(Errc::shutdown, first.world.channel("late").recv_message(any_source));
}

TEST_CASE("a runtime starts on the program's communicator, which the program may then free") {
  const Job job;
  MPI_Comm half = MPI_COMM_NULL;
  REQUIRE(MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, -job.rank, &half) == MPI_SUCCESS);
  const Runtime runtime = towline::mpi::start(half, {.max_channels = 5});
  REQUIRE(MPI_Comm_free(&half) == MPI_SUCCESS);
  REQUIRE(runtime.config().max_channels == 5);

  std::vector<int> expected;
  for (int rank = job.size - 1; rank >= 0; --rank) {
    if (rank % 2 == job.rank % 2) expected.push_back(rank);
  }
  std::vector<int> members(runtime.world().size());
  runtime.world().all_gather(one(job.rank), members).get();
  REQUIRE(members == expected);
  expect_error(Errc::invalid_argument, [] { return towline::mpi::start(MPI_COMM_NULL); }, {"MPI_COMM_NULL"});
}

TEST_CASE("a runtime refuses an intercommunicator", "[two]") {
  const Job job;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  REQUIRE(MPI_Comm_split(MPI_COMM_WORLD, job.rank % 2, job.rank, &half) == MPI_SUCCESS);
  REQUIRE(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - job.rank % 2, 0, &between) == MPI_SUCCESS);
  expect_error(Errc::invalid_argument, [&] { return towline::mpi::start(between); }, {"intercommunicator"});
  REQUIRE(MPI_Comm_free(&between) == MPI_SUCCESS);
  REQUIRE(MPI_Comm_free(&half) == MPI_SUCCESS);
}

TEST_CASE("the program's own MPI calls and Towline's traffic never meet") {
  const Job job;
  int got = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  REQUIRE(MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request) == MPI_SUCCESS);
  const auto listening = job.world.recv_message(any_source, {.tag = 0});
  job.require_usable(job.world);
  REQUIRE(MPI_Send(&job.rank, 1, MPI_INT, job.right, 0, MPI_COMM_WORLD) == MPI_SUCCESS);
  REQUIRE(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  REQUIRE(got == job.left);
  REQUIRE(listening.cancel());
}

TEST_CASE("calls to MPI run in the order of submission, and reach ranks that use plain MPI") {
  constexpr int count = 40;
  const Job job;
  std::array<int, count> sums{};
  std::vector<Future<void>> futures;
  std::vector<MPI_Request> requests;
  for (int i = 0; i < count; ++i) {
    sums.at(i) = i;
    const auto call = [&sums, i](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, &sums.at(i), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, request);
    };
    if (job.rank == 1) {
      REQUIRE(call(&requests.emplace_back()) == MPI_SUCCESS);
    } else {
      futures.push_back(towline::mpi::submit(job.world.channel(std::to_string(i % 3)), call));
    }
  }
  REQUIRE(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE) == MPI_SUCCESS);
  when_all(futures).get();
  for (int i = 0; i < count; ++i) REQUIRE(sums.at(i) == i * job.size);
}

TEST_CASE("a call to MPI that fails or throws fails only its own future") {
  using towline::mpi::submit;
  const Job job;
  expect_failure(Errc::mpi, submit(job.world, [](MPI_Request*) { return MPI_ERR_COUNT; }), {"MPI_ERR_COUNT"});
  REQUIRE_THROWS_AS(submit(job.world, [](MPI_Request*) -> int { throw std::out_of_range("mine"); }).get(),
                    std::out_of_range);
  REQUIRE_FALSE(failure(submit(job.world, [](MPI_Request*) { return MPI_SUCCESS; })));
  expect_error(Errc::invalid_argument, [&] { submit(job.world, nullptr); }, {"empty"});
  job.require_usable(job.world);
}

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
  std::map<std::string, int> open;
  for (auto& event : file.events()) {
    if (event["ph"] != "b" && event["ph"] != "e") continue;
    REQUIRE(std::stod(event["ts"]) >= 0);
    const int depth = open[event["pid"] + " " + event["name"]] += event["ph"] == "b" ? 1 : -1;
    REQUIRE(depth >= 0);
    for (const char* part :
         {"queued", "waiting for peer", "moving", "first run", "second run", "not UTF-8", "é {} %s"}) {
      if (contains(event["text"], part)) seen[event["pid"]].insert(part);
    }
  }
  for (const auto& entry : open) REQUIRE(entry.second == 0);
  REQUIRE(seen.size() == static_cast<std::size_t>(job.size));
  CAPTURE(seen[std::to_string(job.rank)]);
  REQUIRE(seen[std::to_string(job.rank)].size() == 7);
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
