// Ranks that are killed or stopped, and survivors that go on.

#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include "joined/training.hpp"

namespace {

void require_text(const std::array<char, 1024>& text, std::initializer_list<std::string> parts) {
  INFO(text.data());
  for (const std::string& part : parts) REQUIRE(std::string_view(text.data()).find(part) != std::string_view::npos);
}

}  // namespace

TEST_CASE("every survivor's error names a killed rank and its host, with no wait for a timeout", "[forks]") {
  Config config = settings(GENERATE(true, false));
  config.lost_after = towline::no_timeout;
  config.timeout = towline::no_timeout;
  const int victim = GENERATE(0, 2);
  std::array<char, 256> host{};
  REQUIRE(gethostname(host.data(), host.size() - 1) == 0);
  TrainingJob job({.size = 4, .config = config});
  job.kill(victim);
  job.require_agreement(job.alive());
  for (const int rank : job.alive())
    require_text(job[rank].first_error, {"world rank " + std::to_string(victim), host.data(), "has died"});
}

TEST_CASE("one rank goes on after all the others have died", "[forks]") {
  TrainingJob job({.size = 4, .config = settings(GENERATE(true, false))});
  for (const int victim : {0, 3, 1}) job.kill(victim);
  job.require_agreement({2});
}

TEST_CASE("survivors of kills at random moments have the same steps and weights", "[forks]") {
  std::mt19937 random(number_from("KILL_SEED", 1));
  std::optional<TwoHosts> hosts;
  if (TwoHosts::are_allowed()) hosts.emplace();
  for (int kills = 0; kills < number_from("KILLS", 30);) {
    const int size = 4 + static_cast<int>(random() % 5);
    const std::size_t count = (std::size_t{1} << random() % 23) | random() % 2;
    const bool shared_memory = random() % 4 != 0;
    const bool on_two_hosts = random() % 2 == 0 && hosts;
    CAPTURE(kills, size, count, shared_memory, on_two_hosts);
    TrainingJob job(
        {.size = size, .count = count, .config = settings(shared_memory), .hosts = on_two_hosts ? &*hosts : nullptr});
    // The second of a pair dies while the others recover from the first.
    for (std::size_t victims = 1 + random() % 3; victims > 0; --victims, ++kills) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % (random() % 2 == 0 ? 500 : 8000)));
      job.kill(job.alive()[random() % job.alive().size()]);
    }
    job.require_agreement(job.alive());
  }
}

TEST_CASE("a rank that was stopped, was lost and wakes is told, and changes nothing", "[forks]") {
  Config config = settings(GENERATE(true, false));
  config.timeout = 2s;
  config.lost_after = 1s;
  TrainingJob job({.size = 3, .count = 300'000, .config = config});
  job.process(0).stop();
  const int steps = job[0].steps;
  job.require_team({1, 2});
  job.process(0).signal(SIGCONT);
  REQUIRE(job.process(0).succeeded());
  REQUIRE(job[0].gave_up);
  REQUIRE(job[0].steps <= steps + 1);  // It may have finished a barrier just before it stopped.
  require_text(job[0].last_error, {"survivors()", "world rank 0", "is lost"});
  job.require_agreement({1, 2});
}

TEST_CASE("of two sides of a cut link one goes on, and the other is told why", "[forks]") {
  if (!TwoHosts::are_allowed()) return;
  const TwoHosts hosts;
  Config config = settings(true);
  config.lost_after = 1s;
  const int size = GENERATE(4, 3);
  const std::vector<int> winners = size == 4 ? std::vector{0, 1} : std::vector{1, 2};
  const int loser = size == 4 ? 2 : 0;
  TrainingJob job({.size = size, .count = 100'000, .config = config, .hosts = &hosts, .on_second_host = 2});
  hosts.cut();
  job.require_team(winners);
  REQUIRE(job.process(loser).succeeded());
  hosts.heal();
  REQUIRE(job[loser].gave_up);
  require_text(job[loser].last_error, {"survivors()", "may go on without it", "could not reach it"});
  job.require_agreement(winners);
}

TEST_CASE("a firewall that refuses live ranks is no death, and loses no data silently", "[forks]") {
  if (!TwoHosts::are_allowed()) return;
  const TwoHosts hosts;
  Config config = settings(false);
  config.lost_after = 1s;
  config.log_level = towline::LogLevel::off;
  Places places(0);
  for (const int host : {0, 1}) hosts.on_host(host, [&] { places.add(TwoHosts::interface); });
  std::array<std::optional<Runtime>, 2> ranks;
  on_threads(2, [&](int rank) {
    hosts.enter(rank);
    ranks.at(rank).emplace(towline::join(std::move(places.endpoints[rank]), places.addresses, config));
    ranks.at(rank).value().world().barrier().get();
  });
  const std::array worlds{ranks[0].value().world(), ranks[1].value().world()};
  std::this_thread::sleep_for(100ms);
  refuse_connections();
  if (GENERATE(true, false)) reset_connections([](int /*port*/) { return true; });

  std::vector<int> data(100'000);
  worlds[0].send(std::vector<int>(data.size(), 1), 1);
  require_error(error_of(worlds[1].recv(data, 0)), Errc::peer_lost, {});
  require_error(error_of(worlds[1].survivors()), Errc::peer_lost, {"survivors()"});
}

TEST_CASE("a link that heals in time loses nobody", "[forks]") {
  if (!TwoHosts::are_allowed()) return;
  const TwoHosts hosts;
  TrainingJob job({.size = 4, .count = 100'000, .hosts = &hosts});
  hosts.cut();
  std::this_thread::sleep_for(500ms);
  hosts.heal();
  job.require_agreement(job.alive());
}

TEST_CASE("a link that delays and drops packets gives the right sums", "[forks]") {
  if (!TwoHosts::are_allowed()) return;
  const TwoHosts hosts;
  hosts.limit("40mbit", 20'000);
  TrainingJob job({.size = 4, .count = 200'000, .hosts = &hosts});
  job.require_agreement(job.alive());
  REQUIRE(hosts.has_dropped_packets());
}

TEST_CASE("rounds of death and replacement leave no memory or descriptors behind", "[forks]") {
  std::array<std::vector<int>, 2> states{std::vector<int>(200'000), std::vector<int>(200'000)};
  int rounds = 0;
  const auto replace_and_kill = [&] {
    Config config = settings(rounds % 2 == 0);
    config.log_level = towline::LogLevel::off;
    Places places(3);
    const Child replacement([&] {
      const Runtime runtime = towline::join(std::move(places.endpoints[2]), places.addresses, config);
      std::vector<int> state(states[0].size(), -1);
      runtime.world().broadcast(state, 0).get();
      ensure(state == states[0], "the replacement has the state");
      runtime.world().barrier().get();
      pause();
    });
    places.endpoints.pop_back();
    on_threads(2, [&](int rank) {
      const Runtime runtime = towline::join(std::move(places.endpoints[rank]), places.addresses, config);
      const Comm world = runtime.world();
      world.broadcast(states.at(rank), 0).get();
      world.barrier().get();
      if (rank == 0) replacement.signal(SIGKILL);
      ensure(error_of(world.barrier()).value().code() == Errc::peer_lost, "the next barrier fails");
      const Comm team = world.survivors().get();
      std::ranges::fill(states.at(rank), rounds + rank);
      team.all_reduce(states.at(rank), Op::max).get();
    });
    ++rounds;
    REQUIRE(states[1].back() == rounds);
  };
  while (rounds < 10) replace_and_kill();
  const int descriptors = count_own("fd");
  const std::size_t heap = mallinfo2().uordblks;
  while (rounds < 110) replace_and_kill();
  REQUIRE(count_own("fd") == descriptors);
  REQUIRE(mallinfo2().uordblks <= heap + (256 << 10));
}
