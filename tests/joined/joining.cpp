// What `Endpoint` and `join` accept, and what they say of the rest.

#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include <towline/mpi.hpp>

#include "joined/ranks.hpp"

namespace {

/// Each rank joins with what `change` makes of its list and its settings.
std::vector<std::optional<Error>> join_changed(
    int size, const std::function<void(int rank, std::vector<std::string>& list, Config& config)>& change) {
  Places places(size);
  return errors_of(size, [&](int rank) {
    std::vector<std::string> list = places.addresses;
    Config config = settings(true);
    change(rank, list, config);
    const Runtime runtime = towline::join(std::move(places.endpoints[rank]), list, config);
    check_sums(runtime.world());
  });
}

std::string secret_of(const std::string& address) { return address.substr(address.rfind('/') - 32, 32); }

}  // namespace

TEST_CASE("worlds of any size are joined, and never start MPI") {
  const bool shared_memory = GENERATE(true, false);
  for (const int size : {1, 2, 3, 11}) {
    const World world(size, settings(shared_memory));
    world.require_usable();
    for (int rank = 0; rank < size; ++rank) {
      REQUIRE(world[rank].rank() == rank);
      REQUIRE(world.ranks[rank].value().paths().at(0).shared_memory == shared_memory);
    }
  }
  int started = 1;
  REQUIRE(MPI_Initialized(&started) == MPI_SUCCESS);
  REQUIRE(started == 0);
}

TEST_CASE("a call to MPI in a joined world is refused by name") {
  const World world(1, settings(true));
  const auto submit = [&] { towline::mpi::submit(world[0], [](MPI_Request*) { return MPI_SUCCESS; }); };
  expect_error(Errc::invalid_argument, submit, {"mpi::submit", "joined world"});
}

TEST_CASE("an address is one printable line, and no two have one secret") {
  const Places places(2);
  REQUIRE(std::ranges::all_of(places.addresses[0], [](char letter) { return letter > ' ' && letter < 0x7f; }));
  REQUIRE(secret_of(places.addresses[0]) != secret_of(places.addresses[1]));
}

TEST_CASE("an address works as files and shells give it back") {
  const auto errors = join_changed(4, [](int rank, std::vector<std::string>& list, Config&) {
    const std::array<std::pair<const char*, const char*>, 4> forms{
        {{"", "\n"}, {"", "\r\n"}, {"\xef\xbb\xbf", "\r\n"}, {" \t", " "}}};
    for (std::string& address : list) address.insert(0, forms.at(rank).first).append(forms.at(rank).second);
  });
  REQUIRE(std::ranges::none_of(errors, &std::optional<Error>::has_value));
}

TEST_CASE("an address with any letter changed or missing is refused, and its secret is not shown") {
  const std::string other = Places(1).addresses[0];
  const auto refusal = [](const std::string& address, Errc code, std::string_view part) {
    Endpoint own;
    const std::vector<std::string> list{own.address(), address};
    return expect_error(code, [&] { return towline::join(std::move(own), list); }, {"the address of rank 1", part});
  };
  const std::size_t host = other.find('/', other.find('/') + 1) + 1;
  for (std::size_t place = host; place < other.size(); ++place) {
    std::string changed = other;
    changed[place] = changed[place] == '1' ? '2' : '1';
    REQUIRE(refusal(changed, Errc::invalid_argument, "damaged").find(secret_of(other)) == std::string::npos);
    refusal(other.substr(0, place), Errc::invalid_argument, "damaged");
  }
  refusal(other + other, Errc::invalid_argument, "damaged");
  refusal(other + std::string(1, '\0'), Errc::invalid_argument, "damaged");
  refusal("\n", Errc::invalid_argument, "is empty");
  refusal("127.0.0.1:29500", Errc::invalid_argument, "does not begin with");
  refusal("towline/1000/" + other.substr(host), Errc::mismatch, "another release");
}

TEST_CASE("a list that lacks this endpoint, or has an address twice, is refused") {
  Places places(3);
  const std::vector<std::string> lacking{places.addresses[1]};
  expect_error(Errc::invalid_argument, [&] { return towline::join(std::move(places.endpoints[0]), lacking); },
               {"not among them"});
  const std::vector<std::string> twice{places.addresses[1], places.addresses[2], places.addresses[1] + "\n"};
  expect_error(Errc::invalid_argument, [&] { return towline::join(std::move(places.endpoints[1]), twice); },
               {"twice", "rank 0", "rank 2"});
  expect_error(Errc::invalid_argument, [&] { return towline::join(std::move(places.endpoints[2]), {}); },
               {"0 addresses"});
  expect_error(Errc::invalid_argument, [&] { return places.endpoints[2].address(); }, {"moved"});
}

TEST_CASE("lists that differ fail every rank") {
  const int odd_one = GENERATE(0, 1, 10);
  const bool shorter = GENERATE(true, false);
  const auto errors = join_changed(12, [&](int rank, std::vector<std::string>& list, Config&) {
    if (rank == odd_one && shorter) list.pop_back();
    if (rank == odd_one && !shorter) std::swap(list[4], list[10]);
  });
  for (const auto& error : errors) require_error(error, Errc::mismatch, {"lists of addresses differ"});
}

TEST_CASE("settings that must agree and do not fail every rank") {
  const auto errors = join_changed(3, [](int rank, std::vector<std::string>&, Config& config) {
    if (rank == 2) config.eager_bytes = 100;
  });
  for (const auto& error : errors) require_error(error, Errc::mismatch, {"TOWLINE_EAGER_BYTES", "100 on rank 2"});
}

TEST_CASE("a rank that does not come is named on every other, whoever's time is up first") {
  const int absent = GENERATE(0, 1, 10);
  Places places(12);
  const auto errors = errors_of(12, [&](int rank) {
    if (rank == absent) return;
    // Each part of the tree that the absent rank leaves needs one whose time is up.
    const bool impatient = absent == 0 || rank == 5 || (absent == 1 && rank > 8);
    std::ignore =
        towline::join(std::move(places.endpoints[rank]), places.addresses, {.timeout = impatient ? 1s : 1min});
  });
  const std::string name = "rank " + std::to_string(absent) + " (127.0.0.1 port ";
  for (int rank = 0; rank < 12; ++rank) {
    if (rank != absent) require_error(errors[rank], Errc::timeout, {name, "has not called join"});
  }
}

TEST_CASE("an address whose endpoint is gone fails the join without waiting for the timeout") {
  Places places(3);
  places.endpoints.pop_back();
  const auto errors =
      errors_of(2, [&](int rank) { std::ignore = towline::join(std::move(places.endpoints[rank]), places.addresses); });
  for (const auto& error : errors) require_error(error, Errc::launch, {"rank 2", "no endpoint at that address"});
}

TEST_CASE("an interface is chosen by name or by address, and one that does not exist is named") {
  REQUIRE(Endpoint({.interface = "127.0.0.1"}).address().find("/127.0.0.1/") != std::string::npos);
  expect_error(Errc::invalid_argument, [] { return Endpoint({.interface = "eht0\x1b"}); },
               {"TOWLINE_INTERFACE", "\"eht0\\x1b\"", "lo (127.0.0.1)"});
  expect_error(Errc::invalid_argument, [] { return Endpoint({.interface = "203.0.113.9"}); }, {"203.0.113.9"});
  World(Places(2, ""), settings(false)).require_usable();
}

TEST_CASE("ranks on IPv6 and IPv4 make one world") {
  Places places(3);
  try {
    places.endpoints[1] = Endpoint({.interface = "::1"});
    places.endpoints[2] = Endpoint({.interface = "[0:0::1]"});
  } catch (const Error& error) {
    SUCCEED("this host has no IPv6: " << error.what());
    return;
  }
  for (const int rank : {1, 2}) places.addresses[rank] = places.endpoints[rank].address();
  World(std::move(places), settings(false)).require_usable();
}

TEST_CASE("too few descriptors are named, and a low soft limit is raised", "[forks]") {
  const auto limited = [](bool hard) {
    Places places(4);
    const auto low = static_cast<rlim_t>(count_own("fd")) + 5;
    rlimit limit{};
    ensure(getrlimit(RLIMIT_NOFILE, &limit) == 0, "the limit is known");
    limit = {low, hard ? low : limit.rlim_max};
    ensure(setrlimit(RLIMIT_NOFILE, &limit) == 0, "the limit is set");
    if (!hard) return check_sums(World(1, settings(true))[0]);
    const auto errors =
        errors_of(1, [&](int) { std::ignore = towline::join(std::move(places.endpoints[0]), places.addresses); });
    const Error error = errors[0].value();
    ensure(error.code() == Errc::limit && std::string(error.what()).find("ulimit -n") != std::string::npos,
           error.what());
  };
  REQUIRE(Child([&] { limited(true); }).succeeded());
  REQUIRE(Child([&] { limited(false); }).succeeded());
}

TEST_CASE("the secret is in no log entry") {
  std::mutex mutex;
  std::string log;
  towline::set_log_sink([&](towline::LogLevel, std::string_view text) {
    const std::scoped_lock lock(mutex);
    log += text;
  });
  Places places(2);
  const std::vector<std::string> addresses = places.addresses;
  World(std::move(places), {.log_level = towline::LogLevel::debug, .shared_memory = false}).require_usable();
  towline::set_log_sink({});
  const std::scoped_lock lock(mutex);
  REQUIRE(log.find("TCP to ranks 0-1") != std::string::npos);
  for (const std::string& address : addresses) REQUIRE(log.find(secret_of(address)) == std::string::npos);
}
