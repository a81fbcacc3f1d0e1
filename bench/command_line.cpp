#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include <towline/runtime.hpp>

#include "progress/base/typed_values.hpp"

namespace bench {
namespace {

namespace typed = towline::typed;

constexpr std::size_t kib = 1 << 10;
constexpr std::size_t mib = 1 << 20;
constexpr std::size_t gib = 1 << 30;
constexpr int usage_status = 2;

std::vector<Benchmark> catalogue() {
  const Settings sweep{.sizes = {8, kib, 64 * kib, mib, 4 * mib, 16 * mib, 64 * mib}, .seconds = 0.02};
  Settings windowed = sweep;
  windowed.window = 64;
  Settings collective_sweep = sweep;
  collective_sweep.link_gbits = 0;
  std::vector<Benchmark> all{
      {.name = "overlap",
       .summary = "How much of an all-reduce hides behind compute",
       .run = overlap,
       .settings = {.sizes = {32 * mib}, .compute = 1, .rounds = 3}},
      {.name = "idle",
       .summary = "The CPU that a waiting or idle rank uses",
       .run = idle,
       .needs_pairs = true,
       .settings = {.seconds = 1, .rounds = 3}},
      {.name = "latency",
       .summary = "One-way latency, beside its floor",
       .run = latency,
       .needs_pairs = true,
       .settings = {.sizes = {8, kib, 64 * kib}, .seconds = 0.02, .rounds = 9}},
      {.name = "rate",
       .summary = "Small messages a second, from several threads",
       .run = rate,
       .needs_pairs = true,
       .settings = {.threads = {1, 4, 16}, .window = 64, .seconds = 0.15}},
      {.name = "bandwidth",
       .summary = "Point-to-point bandwidth",
       .run = bandwidth,
       .needs_pairs = true,
       .settings = windowed},
      {.name = "fairness",
       .summary = "A small message beside a large transfer",
       .run = fairness,
       .needs_pairs = true,
       .settings = {.sizes = {gib}, .rounds = 3}},
      {.name = "loopback",
       .summary = "A joined world's TCP on one host, beside a bare socket",
       .run = loopback,
       .needs_pairs = true,
       .settings = {.sizes = {8, kib, mib, 64 * mib}, .seconds = 0.1, .rounds = 7}},
      {.name = "in_flight",
       .summary = "Many small all-reduces at once",
       .run = in_flight,
       .settings = {.sizes = {256}, .counts = {1000}, .seconds = 0.05, .rounds = 9}},
      {.name = "out_of_place",
       .summary = "Reductions into another buffer, beside a copy and the call in place",
       .run = out_of_place,
       .settings = {.sizes = {kib, 16 * kib, 64 * kib, mib, 16 * mib}, .seconds = 0.02}},
      {.name = "value",
       .summary = "all_reduce_value, beside an all-reduce of one element",
       .run = value,
       .settings = {.seconds = 0.05, .rounds = 9}},
      {.name = "buckets",
       .summary = "How soon the first of many all-reduces is ready",
       .run = buckets,
       .settings = {.sizes = {2 * mib}, .counts = {16}, .rounds = 3}},
      {.name = "chain",
       .summary = "Dependent collectives, chained against waited for",
       .run = chain,
       .settings = {.sizes = {4, 4096, mib}, .counts = {10, 1000, 100'000}, .seconds = 0.05, .rounds = 7}},
      {.name = "matching",
       .summary = "Receives matched in reverse, against in order",
       .run = matching,
       .needs_pairs = true,
       .settings = {.counts = {10'000, 100'000}}},
      {.name = "steady",
       .summary = "Allocations per small message, and extra memory by size",
       .run = steady,
       .needs_pairs = true,
       .settings = {.sizes = {mib, 16 * mib, 256 * mib}, .counts = {100'000}, .window = 64, .rounds = 3}},
      {.name = "scale",
       .summary = "Time and memory with very many operations or channels",
       .run = scale,
       .needs_pairs = true,
       .settings = {.counts = {100'000, 1'000'000}, .channels = {10'000, 100'000}, .rounds = 1}},
      {.name = "collectives",
       .summary = "All of the following",
       .run =
           [](const Contest& contest) {
             for (const std::string& name : collective_names()) collective(contest, name);
           },
       .settings = {.sizes = {kib, 4 * mib, 16 * mib}, .seconds = 0.02, .link_gbits = 0}},
  };
  for (const std::string& name : collective_names()) {
    all.push_back({.name = name,
                   .summary = "Beside MPI's blocking and nonblocking calls",
                   .run = [name](const Contest& contest) { collective(contest, name); },
                   .settings = collective_sweep});
  }
#ifdef BENCH_WITH_NVCC
  const auto on_device = [&](Benchmark benchmark) {
    benchmark.prepare = device::select;
    all.push_back(std::move(benchmark));
  };
  const Settings device_sweep{.sizes = {mib, 16 * mib, 256 * mib}, .seconds = 0.05, .rounds = 3, .cuda_aware = false};
  const auto everything = [](const Contest& contest) {
    for (const auto run : {device::overlap, device::bandwidth, device::all_reduce, device::submit}) run(contest);
  };
  Settings with_compute = device_sweep;
  with_compute.compute = 1;
  on_device({.name = "device",
             .summary = "All of the following, on a GPU",
             .run = everything,
             .needs_pairs = true,
             .settings = with_compute});
  on_device({.name = "device_overlap",
             .summary = "Overlap with a kernel",
             .run = device::overlap,
             .settings = {.sizes = {256 * mib}, .compute = 1, .rounds = 3, .cuda_aware = false}});
  on_device({.name = "device_bandwidth",
             .summary = "Beside staging by hand",
             .run = device::bandwidth,
             .needs_pairs = true,
             .settings = device_sweep});
  on_device({.name = "device_all_reduce",
             .summary = "Beside staging by hand",
             .run = device::all_reduce,
             .settings = device_sweep});
  on_device({.name = "device_submit",
             .summary = "The time that a call takes",
             .run = device::submit,
             .settings = {.sizes = device_sweep.sizes, .rounds = 3}});
#endif
  return all;
}

/// The arguments as CLI11 takes them, last first. "--device overlap" stands for "device_overlap", in either order.
std::vector<std::string> arguments_of(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (std::erase(arguments, "--device") > 0) {
#ifndef BENCH_WITH_NVCC
    throw CLI::ValidationError("--device needs a build in which CMake found nvcc");
#endif
    if (arguments.empty() || arguments.front().starts_with('-')) {
      arguments.insert(arguments.begin(), "device");
    } else {
      arguments.front().insert(0, "device_");
    }
  }
  return {arguments.rbegin(), arguments.rend()};
}

/// The ends of a sweep, or 0 where they were not given.
struct Sweep {
  std::size_t from = 0;
  std::size_t to = 0;
};

std::string word_of(const std::string& text) { return typed::lower_case(std::string(towline::trim(text))); }

CLI::Option* sized(CLI::Option* option) {
  // Floats, of which MPI can count 2^31 - 1.
  const auto to_bytes = [](std::string& text) -> std::string {
    const std::optional<std::size_t> bytes = typed::Size::parse(word_of(text));
    if (!bytes) return towline::quote(text) + " is no size such as 4096, 64KiB or 1.5 MB";
    if (*bytes < 4 || *bytes > 4 * gib || *bytes % 4 != 0) return text + " is not a multiple of 4 bytes from 4 to 4GiB";
    text = std::to_string(*bytes);
    return {};
  };
  return option->transform(CLI::Validator(to_bytes, ""))->type_name("SIZE");
}

CLI::Option* counted(CLI::Option* option, std::size_t most) {
  const auto to_digits = [form = typed::Count<std::size_t>{1, most}](std::string& text) -> std::string {
    const std::optional<std::size_t> count = typed::Count<std::size_t>::parse(word_of(text));
    if (!count || !form.allows(*count)) return towline::quote(text) + " is not " + form.expected();
    text = std::to_string(*count);
    return {};
  };
  return option->transform(CLI::Validator(to_digits, ""))->capture_default_str();
}

/// A time with its unit becomes a number of seconds, and anything else stays.
std::string in_seconds(const std::string& text) {
  const std::optional<towline::Time> time = typed::Duration::parse(word_of(text));
  return time ? fmt::format("{}", std::chrono::duration<double>(*time).count()) : text;
}

void add_flags(CLI::App& app, Settings& settings, Sweep& sweep, std::string& csv) {
  const auto list = [&](const char* names, std::vector<std::size_t>& values, const char* help) {
    return app.add_option(names, values, help)->delimiter(',')->capture_default_str();
  };
  if (!settings.sizes.empty()) {
    auto* sizes = sized(list("--sizes,--size", settings.sizes, "Such as 8,64KiB,16MiB. K, M and G are powers of 1024"));
    sized(app.add_option("--min-size", sweep.from, "Double the size from this one"))->excludes(sizes);
    sized(app.add_option("--max-size", sweep.to, "Double the size up to this one"))->excludes(sizes);
  }
  if (!settings.counts.empty()) counted(list("--counts,--count", settings.counts, "Operations"), 100'000'000);
  if (!settings.channels.empty()) counted(list("--channels", settings.channels, "Channels"), 100'000'000);
  if (!settings.threads.empty()) counted(list("--threads", settings.threads, "Threads on each rank"), 1024);
  if (settings.link_gbits) {
    app.add_option("--link-gbits", *settings.link_gbits,
                   "Each host's link, in Gbit/s, to print the time that it alone needs")
        ->check(CLI::Range(0.001, 1e5));
  }
  if (settings.window > 0) counted(app.add_option("--window", settings.window, "Messages in flight"), 100'000);
  const auto number = [&](const char* name, double& value, const char* help) {
    const CLI::Validator positive(
        [](std::string& text) {
          const double parsed = std::strtod(text.c_str(), nullptr);
          return parsed > 0 && parsed <= 1000 ? "" : text + " is not a number above 0 and up to 1000";
        },
        "");
    return app.add_option(name, value, help)->capture_default_str()->check(positive);
  };
  if (settings.seconds > 0)
    number("--seconds", settings.seconds, "The length of a turn, such as 0.5 or 20ms")->transform(in_seconds);
  if (settings.compute > 0)
    number("--compute", settings.compute,
           "The length of compute, in blocking all-reduces. 1 is the hardest to overlap");
  if (settings.cuda_aware) {
    app.add_flag_callback(
        "--cuda-aware", [&] { settings.cuda_aware = true; },
        "Also hand MPI device pointers. That crashes unless towline-info --probe-direct passes");
  }
  counted(app.add_option("--rounds", settings.rounds, "Turns for each contender"), 10'000);
  app.add_flag("--joined", settings.joined, "Run Towline in a joined world, over its own TCP in place of MPI");
  app.add_option("--only", settings.only, "Leave the other library out")
      ->transform(CLI::IsMember({"towline", "mpi"}, CLI::ignore_case));
  app.add_option("--csv", csv, "Also write CSV to FILE; with no FILE, print it in place of the tables")
      ->expected(0, 1)
      ->type_name("[FILE]");
}

void apply(Sweep sweep, std::vector<std::size_t>& sizes) {
  if (sweep.from == 0 && sweep.to == 0) return;
  if (sweep.from == 0) sweep.from = std::min(sizes.front(), sweep.to);
  if (sweep.to == 0) sweep.to = std::max(sizes.back(), sweep.from);
  if (sweep.from > sweep.to) throw CLI::ValidationError("--min-size is above --max-size");
  sizes.clear();
  for (std::size_t size = sweep.from; size <= sweep.to; size *= 2) sizes.push_back(size);
}

}  // namespace

std::variant<Benchmark, int> parse_command_line(int argc, char** argv) {
  CLI::App app("Measures Towline beside plain MPI, in the same run.", "towline-bench");
  app.footer(
      "Example: mpirun -n 2 towline-bench all_reduce --sizes 1MiB,16MiB --csv all_reduce.csv\n"
      "Each benchmark has its own --help. The exit status is 1 if a value arrived wrong, 2 for bad arguments,\n"
      "and 77 if --device finds no GPU.");
  app.ignore_case();
  app.option_defaults()->ignore_case();
  app.set_version_flag("--version", "Towline " + std::string(towline::version()));
  app.add_flag("--device")
      ->description("Measure on GPU memory: overlap, bandwidth, all_reduce or submit, or with no name all four");
  app.require_subcommand(0, 1);
  std::vector<Benchmark> benchmarks = catalogue();
  Sweep sweep;
  std::string csv;
  for (Benchmark& benchmark : benchmarks) {
    CLI::App* command = app.add_subcommand(benchmark.name, benchmark.summary);
    std::string dashed = benchmark.name;
    std::ranges::replace(dashed, '_', '-');
    if (dashed != benchmark.name) command->alias(dashed);
    add_flags(*command, benchmark.settings, sweep, csv);
  }

  try {
    app.parse(arguments_of(argc, argv));
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A benchmark's name");
    const CLI::App& command = *app.get_subcommands().front();
    Benchmark chosen = *std::ranges::find(benchmarks, command.get_name(), &Benchmark::name);
    apply(sweep, chosen.settings.sizes);
    if (command.count("--csv") > 0) chosen.settings.csv = csv == "-" ? "" : csv;
    return chosen;
  } catch (const CLI::Success& help) {
    const char* rank = std::getenv("PMIX_RANK");
    return rank == nullptr || std::string(rank) == "0" ? app.exit(help) : 0;
  } catch (const CLI::ParseError& error) {
    app.exit(error);
    return usage_status;
  }
}

}  // namespace bench
