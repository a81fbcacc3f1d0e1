// Jobs whose ranks pause, or whose link is full, while timeouts pass. All that are not lost must agree.
//
// `agreement_under_stress` takes STRESS_COLLECTIVES, STRESS_LONGEST_STOP_MS and STRESS_SEED from the environment.

#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <ctime>
#include <deque>
#include <random>
#include <thread>

#include "endings/scenario.hpp"

namespace {

using namespace std::chrono_literals;
using namespace towline;
using std::chrono::milliseconds;

/// Stops this whole process.
void stop_for(milliseconds span) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGCONT;
  timer_t timer{};
  require(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  // It repeats, in case the first signal comes before the stop.
  const timespec period{span.count() / 1000, span.count() % 1000 * 1'000'000};
  const itimerspec times{period, period};
  require(timer_settime(timer, 0, &times, nullptr) == 0 && std::raise(SIGSTOP) == 0 && timer_delete(timer) == 0);
}

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

/// Whether it succeeded. It may fail only with a timeout.
bool in_time(const Future<void>& future, std::string* report = nullptr) {
  try {
    future.get();
    return true;
  } catch (const Error& error) {
    if (error.code() != Errc::timeout) throw;
    if (report != nullptr) *report = error.what();
    return false;
  }
}

void late_first_rank_picks_the_report() {
  const Runtime runtime;
  const Comm world = runtime.world();
  const Comm doomed = world.channel("doomed");
  world.barrier().get();
  if (world.rank() == 0) {
    stop_for(1200ms);
  } else {
    world.subgroup({1, 2}, "awake").barrier().get();
    std::this_thread::sleep_for(100ms);
    doomed.abort("the reason of rank " + std::to_string(world.rank()));
  }
  std::vector<std::size_t> reports(world.size());
  try {
    doomed.barrier().get();
    require(false);
  } catch (const Error& error) {
    const std::array mine{std::hash<std::string_view>()(error.what())};
    world.all_gather(mine, reports).get();
  }
  require(std::ranges::count(reports, reports[0]) == world.size());
}

/// The last rank stands still for long enough to be lost.
void survivors_outlive_a_silent_rank() {
  const Runtime runtime({.timeout = 1s, .lost_after = 1s});
  const Comm world = runtime.world();
  require_usable(world);
  world.barrier().get();
  const bool is_silent = world.rank() == world.size() - 1;
  if (is_silent) stop_for(5s);
  require(failure(world.barrier()) == Errc::peer_lost);
  if (is_silent) return require(failure(world.survivors()) == Errc::peer_lost);
  const Comm team = world.survivors().get();
  require(team.size() == world.size() - 1 && team.rank() == world.rank());
  require_usable(team);
}

/// Runs small sums whose ranks come about as late as their timeouts. Returns for each 0, or the hash of its report.
std::vector<std::size_t> race_sums(const Comm& lane, int count, std::mt19937 random) {
  std::vector<std::size_t> outcomes;
  outcomes.reserve(count);
  for (int step = 0; step < count; ++step) {
    const Comm channel = lane.channel(std::to_string(step));
    if (random() % (2 * lane.size()) == 0) std::this_thread::sleep_for(milliseconds(random() % 150));
    std::array sum{step + lane.rank()};
    std::string report;
    const bool summed =
        in_time(channel.all_reduce(sum, Op::sum, {.timeout = milliseconds(20 + random() % 160)}), &report);
    require(!summed || sum[0] == lane.size() * step + lane.size() * (lane.size() - 1) / 2);
    outcomes.push_back(summed ? 0 : std::hash<std::string>()(report));
    channel.close();
  }
  return outcomes;
}

constexpr int last_message = -1;

/// Sends numbered pairs: a large message that may time out, and a small one behind it. Returns those that succeeded.
std::vector<int> send_numbers(const Comm& ring, const std::atomic<bool>& enough, std::mt19937 random) {
  const int next = (ring.rank() + 1) % ring.size();
  std::vector<int> sent;
  for (int number = 0; !enough; number += 2) {
    const auto large = ring.send(std::vector<int>(5000, number), next, {.timeout = milliseconds(random() % 100)});
    const auto small = ring.send(std::vector<int>(1, number + 1), next);
    if (in_time(large)) sent.push_back(number);
    small.get();
    sent.push_back(number + 1);
    std::this_thread::sleep_for(20ms);
  }
  ring.send(std::vector<int>(1, last_message), next).get();
  return sent;
}

/// Keeps two receives posted, some with timeouts. Returns what they got, in the order in which they were posted.
std::vector<int> receive_numbers(const Comm& ring, std::mt19937 random) {
  const int previous = (ring.rank() + ring.size() - 1) % ring.size();
  std::vector<int> received;
  for (bool more = true; more;) {
    if (random() % 4 == 0) std::this_thread::sleep_for(milliseconds(random() % 120));
    std::array<std::vector<int>, 2> buffers{std::vector<int>(5000), std::vector<int>(5000)};
    std::array<Future<Status>, 2> posted;
    for (int index = 0; index < 2; ++index) {
      const Timeout timeout = random() % 2 == 0 ? milliseconds(random() % 100) : 2s;
      posted.at(index) = ring.recv(buffers.at(index), previous, {.timeout = timeout});
    }
    for (int index = 0; index < 2; ++index) {
      if (!in_time(posted.at(index))) continue;
      const std::vector<int>& buffer = buffers.at(index);
      require(buffer[posted.at(index).get().bytes / sizeof(int) - 1] == buffer[0]);
      more &= buffer[0] != last_message;
      if (buffer[0] != last_message) received.push_back(buffer[0]);
    }
  }
  return received;
}

/// Keeps the link from the first rank to the last one full.
void stream(const Comm& channel, const std::atomic<bool>& enough) {
  const int last = channel.size() - 1;
  if (channel.rank() == last) {
    while (!channel.recv_message(0).get().data.empty()) continue;
  }
  if (channel.rank() != 0) return;
  const std::vector<std::byte> data(1 << 20);
  while (!enough) channel.send(data, last).get();
  channel.send(std::vector<std::byte>(), last).get();
}

/// Stops of 0.1 s and up, spread evenly over the orders of magnitude. All the ranks together stop about every second.
void stop_now_and_then(int ranks, double longest_ms, const std::atomic<bool>& enough, std::mt19937 random) {
  std::uniform_real_distribution<double> exponent;
  while (!enough && longest_ms > 0) {
    std::this_thread::sleep_for(50ms);
    if (random() % (20 * ranks) != 0) continue;
    stop_for(milliseconds(std::lround(100 * std::pow(longest_ms / 100, exponent(random)))));
  }
}

void agreement_under_stress() {
  constexpr int lanes = 10;
  const int count = setting("STRESS_COLLECTIVES", 1000) / lanes;
  const Runtime runtime(Config{.log_level = LogLevel::off});
  const Comm world = runtime.world();
  std::mt19937 seeds(1000 * setting("STRESS_SEED", 1) + world.rank());
  const auto random = [&] { return std::mt19937(seeds()); };
  world.barrier().get();

  std::atomic<bool> enough = false;
  std::array<std::vector<std::size_t>, lanes> outcomes;
  std::vector<int> sent;
  std::vector<int> received;
  {
    const Comm ring = world.channel("numbers");
    const std::jthread streamer(stream, world.channel("stream"), std::cref(enough));
    const std::jthread stopper(stop_now_and_then, world.size(), setting("STRESS_LONGEST_STOP_MS", 5000),
                               std::cref(enough), random());
    const std::jthread sender([&, own = random()] { sent = send_numbers(ring, enough, own); });
    const std::jthread receiver([&, own = random()] { received = receive_numbers(ring, own); });
    std::deque<std::jthread> racers;
    for (int lane = 0; lane < lanes; ++lane) {
      racers.emplace_back([&, lane, own = random()] {
        outcomes.at(lane) = race_sums(world.channel("lane " + std::to_string(lane)), count, own);
      });
    }
    racers.clear();
    enough = true;
  }

  // The collectives that were split, that had two reports and that timed out; the wrong orders, and the messages.
  std::array<int, 5> totals{};
  for (const std::vector<std::size_t>& mine : outcomes) {
    std::vector<std::size_t> least = mine;
    std::vector<std::size_t> most = mine;
    when_all(world.channel("least").all_reduce(least, Op::min), world.channel("most").all_reduce(most, Op::max)).get();
    for (int step = 0; step < count && world.rank() == 0; ++step) {
      totals[0] += least[step] == 0 && most[step] != 0 ? 1 : 0;
      totals[1] += least[step] != 0 && least[step] != most[step] ? 1 : 0;
      totals[2] += least[step] != 0 ? 1 : 0;
    }
  }
  std::vector<int> expected(1 << 20);
  const auto told = world.send(sent, (world.rank() + 1) % world.size());
  expected.resize(world.recv(expected, (world.rank() + world.size() - 1) % world.size()).get().bytes / sizeof(int));
  told.get();
  totals[3] = received != expected ? 1 : 0;
  totals[4] = static_cast<int>(received.size());
  world.all_reduce(totals, Op::sum).get();
  if (world.rank() == 0) {
    std::printf(
        "%d collectives: %d split, %d with two reports, %d timed out. %d messages: %d ranks got others than were "
        "sent\n",
        count * lanes, totals[0], totals[1], totals[2], totals[4], totals[3]);
    std::fflush(stdout);
  }
  world.barrier().get();
  require(totals[0] == 0 && totals[1] == 0 && totals[3] == 0);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> scenarios{
      {"late_first_rank_picks_the_report", late_first_rank_picks_the_report},
      {"survivors_outlive_a_silent_rank", survivors_outlive_a_silent_rank},
      {"agreement_under_stress", agreement_under_stress},
  };
  return play(scenarios, argc, argv);
}
