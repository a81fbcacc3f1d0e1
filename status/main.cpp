// Asks this user's running jobs what they are waiting for.

#include <getopt.h>

#include <array>
#include <future>
#include <thread>

#include "progress/base/typed_values.hpp"
#include "status/client.hpp"
#include "status/output.hpp"

namespace towline::status {
namespace {

constexpr const char* usage =
    "Shows what your Towline jobs on this host are waiting for, on all their ranks.\n"
    "Usage: towline-status [PID] [--json] [--watch] [--after TIME] [--version]\n"
    "  PID              only the job of this rank's or launcher's process\n"
    "  --json           prints one line of JSON\n"
    "  --watch          asks again every 2 seconds, until no job is left\n"
    "  --after TIME     how long a wait must be to count, such as 30s or 2min (default: 1s)\n"
    "It exits with 0 if nothing is stuck, 1 if something is, 2 after an error, and 3 if it finds no job.\n";

enum Exit : std::uint8_t { nothing_stuck, something_stuck, failed, no_job };

struct Flags {
  std::optional<int> pid;
  bool json = false;
  bool watch = false;
  bool help = false;
  bool version = false;
  Time late = std::chrono::seconds(1);
};

/// A bare number is in seconds.
Time time_in(std::string_view text) {
  const std::string word = typed::lower_case(std::string(trim(text)));
  std::optional<Time> time = typed::Duration::parse(word);
  if (!time) time = typed::Duration::parse(word + "s");
  if (!time || *time < Time::zero())
    throw std::invalid_argument("--after takes a time, such as 30s or 2min, not " + quote(text));
  return *time;
}

int pid_in(std::string_view text) {
  const std::optional<int> pid = typed::Count<int>::parse(trim(text));
  if (!pid || *pid < 1) throw std::invalid_argument("the PID is a whole number above 0, not " + quote(text));
  return *pid;
}

// This is not CLI11, as in towline-bench, because pip builds this program too and PyPI has no CLI11.
Flags parse(int argc, char** argv) {
  static constexpr std::array<option, 6> options{{{"json", no_argument, nullptr, 'j'},
                                                  {"watch", no_argument, nullptr, 'w'},
                                                  {"after", required_argument, nullptr, 'a'},
                                                  {"version", no_argument, nullptr, 'v'},
                                                  {"help", no_argument, nullptr, 'h'},
                                                  {}}};
  Flags flags;
  for (int flag = 0; (flag = getopt_long(argc, argv, ":h", options.data(), nullptr)) != -1;) {
    switch (flag) {
      case 'j': flags.json = true; break;
      case 'w': flags.watch = true; break;
      case 'h': flags.help = true; break;
      case 'v': flags.version = true; break;
      case 'a': flags.late = time_in(optarg); break;
      case ':': throw std::invalid_argument("--after needs a time, such as 30s");
      default: throw std::invalid_argument("unknown argument " + quote(argv[std::max(optind - 1, 1)]) + "; see --help");
    }
  }
  if (argc - optind > 1) throw std::invalid_argument("it takes one PID at most");
  if (optind < argc) flags.pid = pid_in(argv[optind]);
  return flags;
}

Exit show(const Flags& flags) {
  const std::vector<Job> jobs = find_jobs(flags.pid);
  std::vector<std::future<std::optional<Picture>>> answers;
  answers.reserve(jobs.size());
  for (const Job& job : jobs) answers.push_back(std::async(std::launch::async, ask, job));

  Exit outcome = nothing_stuck;
  std::string output;
  Json json_jobs = Json::array();
  for (auto& answer : answers) {
    try {
      const std::optional<Picture> picture = answer.get();
      if (!picture) continue;
      const Report report(*picture, flags.late);
      if (report.stuck()) outcome = something_stuck;
      if (flags.json) {
        json_jobs.push_back(report.as_json());
      } else {
        if (!output.empty()) output += '\n';
        output += report.as_text();
      }
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "towline-status: {}\n", error.what());
      if (outcome == nothing_stuck) outcome = failed;
    }
  }
  if (output.empty() && json_jobs.empty() && outcome != failed) {
    outcome = no_job;
    fmt::print(stderr,
               "towline-status: found no job of yours {}. One with TOWLINE_STATUS=false, or in another container, does "
               "not show.\n",
               flags.pid ? fmt::format("in or below process {}", *flags.pid) : "on this host");
  }
  if (flags.json) {
    output = to_line({{"version", 1}, {"stuck", outcome == something_stuck}, {"jobs", json_jobs}}) + '\n';
  } else if (flags.watch && !output.empty()) {
    constexpr const char* clear_screen = "\x1b[H\x1b[2J";
    output = isatty(STDOUT_FILENO) != 0 ? clear_screen + output : output + '\n';
  }
  fmt::print("{}", output);
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write");
  return outcome;
}

}  // namespace
}  // namespace towline::status

int main(int argc, char** argv) try {
  using namespace towline::status;
  const Flags flags = parse(argc, argv);
  if (flags.help) {
    std::fputs(usage, stdout);
    return 0;
  }
  if (flags.version) {
    std::puts("Towline " TOWLINE_VERSION);
    return 0;
  }
  for (;;) {
    const Exit outcome = show(flags);
    if (!flags.watch || outcome >= failed) return outcome;
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "towline-status: %s\n", error.what());
  return towline::status::failed;
}
