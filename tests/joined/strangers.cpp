// Connections to a test's own endpoint that are not of its world.

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <deque>
#include <random>

#include "joined/ranks.hpp"

namespace {

class Stranger {
 public:
  Stranger(int port, const std::string& words) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    REQUIRE(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    std::ignore = send(socket_, words.data(), words.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
  Stranger(const Stranger&) = delete;
  Stranger& operator=(const Stranger&) = delete;
  ~Stranger() { close(socket_); }

  /// Whether the endpoint closes the connection with no word.
  [[nodiscard]] bool is_dropped() const {
    pollfd watched{socket_, POLLIN, 0};
    char word = 0;
    return poll(&watched, 1, 20'000) == 1 && recv(socket_, &word, 1, 0) <= 0;
  }

 private:
  int socket_;
};

std::string noise(std::size_t bytes) {
  std::mt19937 random(bytes);
  std::string text(bytes, '\0');
  for (char& letter : text) letter = static_cast<char>(random());
  return text;
}

}  // namespace

TEST_CASE("strangers that say nothing, little or noise cost a few descriptors, and disturb nothing") {
  const bool before_the_join = GENERATE(true, false);
  Places places(2);
  const int port = port_of(places.addresses[0]);
  std::deque<Stranger> strangers;
  const auto come = [&] {
    for (const std::size_t bytes : {0, 1, 31, 32, 33, 100'000}) {
      for (int each = 0; each < 30; ++each) strangers.emplace_back(port, noise(bytes));
    }
  };
  if (before_the_join) come();
  const World world(std::move(places), settings(false));
  world.require_usable();
  const int descriptors = count_own("fd");
  if (!before_the_join) come();
  REQUIRE(strangers.back().is_dropped());
  world.require_usable();
  const int theirs = before_the_join ? 0 : static_cast<int>(strangers.size());
  REQUIRE(count_own("fd") <= descriptors + theirs + 17);
  REQUIRE(world.ranks[0].value().lost().empty());
}

TEST_CASE("a hello that is right but for its secret is dropped, as is that of an earlier world on the port") {
  Places places(2);
  const int port = port_of(places.addresses[0]);
  const World world(std::move(places), settings(false));
  for (char purpose = 0; purpose < 7; ++purpose) {
    const std::string hello = noise(24) + std::string{1, 0, 0, 0, purpose, 0, 0, 0};
    REQUIRE(Stranger(port, hello).is_dropped());
  }
  world.require_usable();
  REQUIRE(world.ranks[0].value().lost().empty());
}
