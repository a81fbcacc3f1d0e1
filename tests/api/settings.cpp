// Settings: how they are read, checked, and compared across ranks.

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>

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

}  // namespace

TEST_CASE("sizes, times and switches are read as people type them", "[settings]") {
  const std::vector<std::pair<const char*, std::size_t>> sizes{
      {"64MiB", 64 << 20}, {" 64 mib\t", 64 << 20}, {"4096", 4096},
      {"100 B", 100},      {"1.5KiB", 1536},        {"5GiB", std::size_t{5} << 30},
      {"1e6", 1'000'000},  {"64 mb", 64 << 20},     {"64M", 64 << 20},
      {"64MB", 64 << 20},  {"64k", 64 << 10},       {" 16KB ", 16 << 10},
      {"1.5 MB", 3 << 19}, {"1G", 1 << 30},         {"1TiB", std::size_t{1} << 40}};
  for (const auto& [text, bytes] : sizes) {
    CAPTURE(text);
    REQUIRE(config_with("TOWLINE_MAX_MESSAGE_BYTES", text).max_message_bytes == bytes);
  }
  const std::vector<std::pair<const char*, std::chrono::nanoseconds>> times{
      {"1.5s", 1500ms}, {" 250 MS ", 250ms}, {"2min", 2min},     {"1h", 1h},
      {"900us", 900us}, {".5 s", 500ms},     {"500000ns", 500us}};
  for (const auto& [text, time] : times) {
    CAPTURE(text);
    REQUIRE(config_with("TOWLINE_TIMEOUT", text).timeout == time);
  }
  for (const char* text : {"never", "none", "inf"}) {
    CAPTURE(text);
    REQUIRE(config_with("TOWLINE_REPORT_AFTER", text).report_after == towline::no_timeout);
  }
  for (const char* text : {"TRUE", " yes", "On", "1 "}) {
    REQUIRE(config_with("TOWLINE_ALLOW_SINGLETONS", text).allow_singletons);
  }
  for (const char* text : {"False", "NO", "off", "0"}) REQUIRE_FALSE(config_with("TOWLINE_CUDA", text).cuda);
  const Log log;
  REQUIRE(config_with("TOWLINE_LOG_LEVEL", "debug").log_level == towline::LogLevel::debug);
  REQUIRE(config_with("TOWLINE_LOG_LEVEL", "info").log_level == towline::LogLevel::info);
  REQUIRE(config_with("TOWLINE_LOG_LEVEL", " ERROR ").log_level == towline::LogLevel::error);
}

TEST_CASE("a variable can set a default again, and an empty one leaves the program's value", "[settings]") {
  const Environment environment({{"TOWLINE_SPIN", "no"},
                                 {"TOWLINE_PROGRESS_CPU", "-1"},
                                 {"TOWLINE_CUDA_DIRECT", "off"},
                                 {"TOWLINE_LOG_LEVEL", "warning"},
                                 {"TOWLINE_MAX_CHANNELS", ""}});
  const Runtime runtime(
      {.spin = true, .progress_cpu = 0, .max_channels = 77, .cuda_direct = true, .log_level = towline::LogLevel::off});
  REQUIRE_FALSE(runtime.config().spin);
  REQUIRE(runtime.config().progress_cpu == -1);
  REQUIRE_FALSE(runtime.config().cuda_direct);
  REQUIRE(runtime.config().log_level == towline::LogLevel::warning);
  REQUIRE(runtime.config().max_channels == 77);
}

TEST_CASE("a point in a size or a count is never taken to cut the number short", "[settings]") {
  for (const char* text : {"65.536", "100.000", "100.000 B", "1.048.576", "1.5", "15e-1", "65,536"}) {
    expect_error(Errc::invalid_argument, [&] { config_with("TOWLINE_EAGER_BYTES", text); },
                 {"TOWLINE_EAGER_BYTES", text, "a fraction needs a unit"});
    expect_error(Errc::invalid_argument, [&] { config_with("TOWLINE_MAX_PENDING", text); },
                 {"TOWLINE_MAX_PENDING", text, "thousands separator"});
  }
  for (const char* text : {"1536.0", "1.536e3", "1.5e+03"}) {
    REQUIRE(config_with("TOWLINE_EAGER_BYTES", text).eager_bytes == std::stod(text));
    REQUIRE(config_with("TOWLINE_MAX_PENDING", text).max_pending == std::stod(text));
  }
  REQUIRE(config_with("TOWLINE_EAGER_BYTES", "1.125 KiB").eager_bytes == 1152);
}

TEST_CASE("a path that is typed like a switch is off or refused, and names no file", "[settings]") {
  const std::filesystem::path before = std::filesystem::current_path();
  std::string folder = std::filesystem::temp_directory_path() / "towline-settings-XXXXXX";
  REQUIRE(mkdtemp(folder.data()) != nullptr);
  std::filesystem::current_path(folder);
  for (const char* text : {"false", "False", "FALSE", " off ", "OFF\r", "no", "No", "0", "None"}) {
    CAPTURE(text);
    const Environment environment("TOWLINE_TRACE", text);
    CHECK(Runtime({.trace = "from the program.json"}).config().trace.empty());
  }
  for (const char* text :
       {"1", "true", "True", " ON", "yes", "2", "y", "N", "enabled", "Disable", "'off'", "\"a.json\""}) {
    CAPTURE(text);
    expect_error(Errc::invalid_argument, [&] { config_with("TOWLINE_TRACE", text); }, {"TOWLINE_TRACE", "a path"});
  }
  expect_error(Errc::invalid_argument, [] { const Runtime runtime({.trace = "true"}); }, {"Config::trace", "a path"});
  CHECK(std::filesystem::is_empty(folder));

  for (const char* text : {"./false", "1.json", "Off.json", "no trace"}) {
    CHECK(config_with("TOWLINE_TRACE", text).trace == text);
    CHECK(std::filesystem::exists(text));
  }
  std::filesystem::current_path(before);
  std::filesystem::remove_all(folder);
}

TEST_CASE("a setting that is no switch refuses a switch's words", "[settings]") {
  for (const auto& setting : towline::describe({})) {
    const std::string& name = setting.first;
    if (setting.second == "true" || setting.second == "false") continue;
    std::vector<const char*> words{"true", "yes", "on"};
    if (name != "TOWLINE_TRACE") words.insert(words.end(), {"false", "no"});
    for (const char* word : words) {
      expect_error(Errc::invalid_argument, [&] { config_with(name.c_str(), word); }, {name, word, "must be"});
    }
  }
}

TEST_CASE("a bad setting is an error that names its variable", "[settings]") {
  const std::vector<std::pair<const char*, std::vector<const char*>>> settings{
      {"TOWLINE_CHUNK_BYTES", {"0", "-1", "lots", "64 furlongs", "1s", "1MiB 2", "nan", "1e30", "4GiB"}},
      {"TOWLINE_MAX_MESSAGE_BYTES", {"99999999999999999999999", "17179869184GiB"}},
      {"TOWLINE_TIMEOUT", {"30", "-1s", "soon", "1MiB", "nan s", "1,5s"}},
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
                       .trace = "/dev/null",
                       .message_timeout = 3min,
                       .shared_memory = false,
                       .node_aware = false,
                       .link = towline::LinkKind::rdma,
                       .status = false,
                       .lost_after = towline::no_timeout,
                       .interface = "lo"};
  const auto variables = describe(changed);
  const auto defaults = describe(Config{});
  REQUIRE(variables.size() == 29);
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
  expect_error(Errc::mismatch, [&] { config_with("TOWLINE_NODE_AWARE", rank == 1 ? "off" : "on"); },
               {"TOWLINE_NODE_AWARE"});
  const Job job({.window_chunks = 1 + 5 * static_cast<std::size_t>(rank), .queue_capacity = 8U << rank});
  job.world.send(pattern(8 * job.large, rank), job.right);
  REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 8 * job.large, job.left));
  job.require_usable(job.world);
}
