#include "progress/reporting/trace.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#define BOOST_BIND_GLOBAL_PLACEHOLDERS  // Or Boost 1.74 warns of its own header.
#include <boost/property_tree/json_parser.hpp>

#include "engine/parts.hpp"

namespace towline {
namespace {

struct Traced : Parts {
  Traced() { Trace::prepare(path); }
  ~Traced() {
    close(holder);
    unlink(path.c_str());
  }

  /// Throws if the file is not JSON.
  [[nodiscard]] int count_of(const std::string& outcome) const {
    boost::property_tree::ptree events;
    boost::property_tree::read_json(path, events);
    int count = 0;
    for (const auto& event : events) count += event.second.get("args.outcome", "") == outcome ? 1 : 0;
    return count;
  }

  std::string path = std::filesystem::temp_directory_path() / "towline-trace-XXXXXX";
  int holder = mkstemp(path.data());
  const Request& request = make(Kind::barrier);
};

TEST_CASE_METHOD(Traced, "a locked trace file holds up no turn, and gets its events once it is free") {
  REQUIRE(flock(holder, LOCK_EX) == 0);
  constexpr int records = 4000;  // More than one buffer holds.
  {
    Trace trace(path, 0, log);
    for (int i = 0; i < records; ++i) {
      trace.record(request, "late");
      trace.poll(std::chrono::milliseconds(i));
    }
    REQUIRE(flock(holder, LOCK_UN) == 0);
  }
  CHECK(count_of("late") == records);
}

TEST_CASE_METHOD(Traced, "a trace file that a frozen rank has locked does not keep the job from aborting") {
  REQUIRE(flock(holder, LOCK_EX) == 0);
  Trace trace(path, 0, log);
  trace.record(request, "aborted");
  trace.flush();
  CHECK_FALSE(trace.enabled());
  CHECK(count_of("aborted") == 0);
}

TEST_CASE_METHOD(Traced, "a trace that finds no room ends, and what it has written stays valid") {
  Trace trace(path, 0, log);
  const int before = GENERATE(0, 3);
  for (int i = 0; i < before; ++i) trace.record(request, "late");
  if (before > 0) trace.flush();

  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit tight{std::filesystem::file_size(path) + 100, usual.rlim_max};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &tight) == 0);
  trace.record(request, "late");
  trace.flush();
  REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
  CHECK_FALSE(trace.enabled());
  CHECK(count_of("late") == before);
}

TEST_CASE_METHOD(Traced, "a trace file is emptied of an earlier job's events, and keeps this job's by any name") {
  Trace(path, 0, log).record(request, "late");
  Trace::prepare("/." + path);
  CHECK(count_of("late") == 1);
  std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(24));
  Trace::prepare("/./." + path);
  CHECK(count_of("late") == 0);
}

}  // namespace
}  // namespace towline
