// Worlds that come and go, and ranks that leave them one by one.

#include <malloc.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "joined/ranks.hpp"

namespace {

long count_mappings_of_segments() {
  std::ifstream maps("/proc/self/maps");
  long count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:towline") != std::string::npos ? 1 : 0;
  return count;
}

}  // namespace

TEST_CASE("a rank leaves while the others go on, and what it sent still arrives") {
  World world(3, settings(GENERATE(true, false)));
  world.require_usable();
  std::vector<int> large(1 << 20);
  const Future<void> received = world[0].recv(large, 2, {.tag = 1});
  const Future<void> sent = world[2].send(std::vector<int>(large.size(), 7), 0, {.tag = 1});
  world[2].send(std::vector<int>{42}, 0);
  const Future<void> waiting = world[1].recv_message(2);
  world.ranks[2].reset();

  REQUIRE(sent.ready());
  REQUIRE_FALSE(error_of(received));
  REQUIRE(large == std::vector<int>(large.size(), 7));
  REQUIRE(world[0].recv_message(2).get().data.size() == sizeof(int));
  require_error(error_of(waiting), Errc::peer_left, {"rank 2"});
  require_error(error_of(world[0].send(large, 2)), Errc::peer_left, {"rank 2"});
  require_error(error_of(world[1].channel("never used").barrier()), Errc::peer_left, {"rank 2"});
  require_error(error_of(world[1].barrier()), Errc::peer_left, {"rank 2"});
  on_threads(2, [&](int rank) { check_sums(world[rank].subgroup({0, 1}, "the rest")); });
  REQUIRE(world.ranks[0].value().lost().empty());
}

TEST_CASE("a rank that leaves in the middle of survivors() holds up nobody") {
  Config config = settings(GENERATE(true, false));
  config.log_level = towline::LogLevel::off;
  World world(3, config);
  const Future<Comm> early = world[1].survivors();
  const Future<Comm> abandoned = world[2].survivors();
  const std::jthread leaver([&] { world.ranks[2].reset(); });
  require_error(error_of(world[0].recv_message(2)), Errc::peer_left, {"rank 2"});
  const std::array teams{world[0].survivors().get(), early.get()};
  REQUIRE(teams[0].size() == 2);
  on_threads(2, [&](int rank) { check_sums(teams.at(rank)); });
  REQUIRE(error_of(abandoned));
}

TEST_CASE("a process has several worlds at once, and a world grows by joining a new one") {
  std::optional<World> small(std::in_place, 2, settings(true));
  const World larger(4, settings(false));
  small->require_usable();
  larger.require_usable();
  small.reset();
  larger.require_usable();
}

TEST_CASE("worlds that are made and ended in turn leave nothing") {
  const int worlds = number_from("WORLDS_IN_TURN", 60);
  const auto use_worlds = [](int count) {
    for (int turn = 0; turn < count; ++turn) {
      const World world(2 + turn % 2, settings(turn % 4 < 2));
      on_threads(2 + turn % 2, [&](int rank) { world[rank].barrier().get(); });
    }
  };
  use_worlds(20);
  const int descriptors = count_own("fd");
  const int threads = count_own("task");
  const std::size_t heap = mallinfo2().uordblks;
  use_worlds(worlds);
  REQUIRE(count_own("fd") == descriptors);
  REQUIRE(count_mappings_of_segments() == 1);  // The doorbell stays.
  REQUIRE(eventually([&] { return count_own("task") <= threads; }));
  REQUIRE(mallinfo2().uordblks <= heap + (256 << 10));
}

TEST_CASE("a forked child joins a world of its own, and leaves its parent's alone", "[forks]") {
  const World parents(2, settings(GENERATE(true, false)));
  const Future<void> pending = parents[0].recv_message(1);
  Child child([&] {
    const World own(2, settings(true));
    on_threads(2, [&](int rank) { own[rank].barrier().then([] {}).get(); });
    const auto errors = errors_of(2, [&](int way) { (way == 0 ? pending : parents[0].barrier()).wait(); });
    ensure(errors[0].value().code() == Errc::launch && errors[1].value().code() == Errc::launch, "both are refused");
  });
  REQUIRE(child.succeeded());
  parents.require_usable();
  REQUIRE_FALSE(pending.ready());
}

TEST_CASE("a paused peer's full buffers lose nothing, however long it is paused", "[forks]") {
  Config config = settings(false);
  config.credit_bytes = 64 << 20;
  config.lost_after = 200ms;
  constexpr int messages = 4000;
  Places places(2);
  Child peer([&] {
    const Runtime runtime = towline::join(std::move(places.endpoints[1]), places.addresses, config);
    runtime.world().barrier().get();
    std::vector<int> data(2000);
    for (int index = 0; index < messages; ++index) {
      runtime.world().recv(data, 0).get();
      ensure(data == std::vector<int>(2000, index), "the messages come whole and in order");
    }
  });
  const Runtime runtime = towline::join(std::move(places.endpoints[0]), places.addresses, config);
  runtime.world().barrier().get();
  peer.stop();
  for (int index = 0; index < messages; ++index) runtime.world().send(std::vector<int>(2000, index), 1);
  std::this_thread::sleep_for(3 * config.lost_after);
  peer.signal(SIGCONT);
  REQUIRE(peer.succeeded());
  REQUIRE(runtime.lost().empty());
}

TEST_CASE("a connection that is reset in mid-transfer loses the higher of its two ranks, and no data silently") {
  Places places(3);
  const std::vector<std::string> addresses = places.addresses;
  const World world(std::move(places), settings(false));
  // Rank 1 connects to rank 2 as it starts, and no other rank does before it has something to say.
  world[1].send(std::vector<int>{1}, 2);
  world[2].recv_message(1).get();
  std::vector<int> large(8 << 20);
  const Future<void> sent = world[1].send(std::vector<int>(large.size(), 7), 2);
  const Future<void> received = world[2].recv(large, 1);
  REQUIRE(reset_connections([&](int port) { return port == port_of(addresses[2]); }) > 0);

  for (const auto& rank : world.ranks) REQUIRE(eventually([&] { return rank.value().lost() == std::vector{2}; }));
  if (!error_of(received)) REQUIRE(large == std::vector<int>(large.size(), 7));
  require_error(error_of(world[0].barrier()), Errc::peer_lost, {"rank 2", "broke, though both were alive"});
  require_error(error_of(world[2].barrier()), Errc::peer_lost, {"rank 2"});
  on_threads(2, [&](int rank) { check_sums(world[rank].subgroup({0, 1}, "the rest")); });
  REQUIRE(sent.wait_for(patience));
}

TEST_CASE("an idle world does not wake its threads") {
  const auto switches = [] {
    long total = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream status(task.path() / "status");
      std::string word;
      status >> word >> word;
      if (word != "towline") continue;
      while (status >> word && word != "voluntary_ctxt_switches:") continue;
      long count = 0;
      status >> count;
      total += count;
    }
    return total;
  };
  const World world(3, settings(GENERATE(true, false)));
  world.require_usable();
  REQUIRE(eventually([&] {
    const long before = switches();
    std::this_thread::sleep_for(500ms);
    return before > 0 && switches() == before;
  }));
  world.require_usable();
}
