// simulate FIRST COUNT   runs COUNT random programs, from seed FIRST on; a single one shows its log and calls.
//                        From 4,000 seeds up it also fails if a legal move of a request was never taken
// simulate training FIRST COUNT   the same for a training loop that outlives deaths, pauses and failed links
// simulate recovery RANKS         prints the envelopes and the connections of a joined world, before and after a death
// simulate scale         prints what a few collectives cost each rank, as the ranks grow, 8 to a node
// simulate control       the same up to 256 ranks. Both fail if shutdown or a late rank costs too many envelopes
// simulate links         prints the modelled time of an all-reduce, beside what the links alone need
// simulate far           fails unless a window grows to fill a fast link with a long round trip
// simulate stall         fails unless shutdown gets past a stalled link

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include "program.hpp"
#include "progress/base/text.hpp"
#include "scale.hpp"
#include "stalled_link.hpp"
#include "training.hpp"

namespace towline::simulation {
namespace {

std::string replay_hint;

void print_hint(int signal) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, replay_hint.data(), replay_hint.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::array<std::array<std::uint64_t, state_rows.size()>, state_rows.size()> moves_taken{};

/// Returns whether every legal move was taken.
bool report_moves() {
  bool all = true;
  for (std::size_t from = 0; from < state_rows.size(); ++from) {
    for (std::size_t to = 0; to < state_rows.size(); ++to) {
      if (!state_rows.at(from).may_become(static_cast<RequestState>(to))) continue;
      const std::size_t taken = moves_taken.at(from).at(to);
      std::printf("%10zu %s -> %s%s\n", taken, state_rows.at(from).name, state_rows.at(to).name,
                  taken == 0 ? "   NEVER TAKEN" : "");
      all &= taken > 0;
    }
  }
  return all;
}

void print_outcomes(const Program& program) {
  for (int rank = 0; rank < program.size; ++rank) {
    for (const Operation& each : program.operations[rank]) {
      if (!each.submitted) continue;
      fmt::print("rank {}, channel {}, item {}: {}(peer {}, tag {}, {} in, {} out): {}; {} bytes\n", rank, each.channel,
                 each.item, name_of(each.kind), each.rank, each.tag, each.in_count, each.out_count,
                 each.failure ? quote(each.failure->text) : "ok", each.status.bytes);
    }
  }
  std::fflush(stdout);
}

int run_seeds(std::uint64_t first, std::uint64_t count) {
  move_observer = [](RequestState from, RequestState to) {
    ++moves_taken.at(static_cast<int>(from)).at(static_cast<int>(to));
  };
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGTERM}) std::signal(signal, print_hint);
  std::map<std::string_view, std::size_t> outcomes;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    replay_hint = "seed " + std::to_string(seed) + " failed; replay it with: simulate " + std::to_string(seed) + " 1\n";
    Program program(seed);
    program.run(count == 1 ? LogLevel::warning : LogLevel::off);
    if (count == 1) print_outcomes(program);
    check(program);
    for (const auto& list : program.operations) {
      for (const Operation& each : list)
        outcomes[each.failure ? to_string(each.failure->code) : "ok"] += each.submitted ? 1 : 0;
    }
  }
  for (const auto& [outcome, total] : outcomes) std::printf("%10zu %s\n", total, std::string(outcome).c_str());
  return count == 1 || report_moves() || count < 4000 ? 0 : 1;
}

int run_training(std::uint64_t first, std::uint64_t count) {
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGTERM}) std::signal(signal, print_hint);
  std::uint64_t went_on = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    replay_hint = fmt::format("seed {0} failed; replay it with: simulate training {0} 1\n", seed);
    went_on += train_through_faults(seed, count == 1 ? LogLevel::warning : LogLevel::off) > 0 ? 1 : 0;
  }
  fmt::print("{} of {} jobs finished. In the others no part was left that might go on\n", went_on, count);
  return 0;
}

}  // namespace
}  // namespace towline::simulation

int main(int argc, char** argv) {
  using namespace towline::simulation;
  const std::string_view report = argc >= 2 ? argv[1] : "";
  if (argc == 4 && report == "training") return run_training(std::stoull(argv[2]), std::stoull(argv[3]));
  if (argc == 3 && report == "recovery") {
    std::puts(" ranks  per rank                           envelopes  at most  peers connected  at most");
    return report_recovery(std::stoi(argv[2])) ? 0 : 1;
  }
  if (argc == 3) return run_seeds(std::stoull(argv[1]), std::stoull(argv[2]));
  if (report == "scale" || report == "control") return report_scale(report == "scale" ? 128 : 32) ? 0 : 1;
  if (report == "links") {
    report_links();
    return 0;
  }
  if (report == "far") return fills_a_long_link() ? 0 : 1;
  if (report == "stall") {
    shut_down_over_stalled_links();
    return 0;
  }
  std::fputs(
      "usage: simulate [training] FIRST COUNT | simulate recovery RANKS | simulate scale|control|links|far|stall\n",
      stderr);
  return 2;
}
