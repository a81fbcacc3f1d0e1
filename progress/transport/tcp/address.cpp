#include "progress/transport/tcp/address.hpp"

#include <arpa/inet.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>

#include <towline/error.hpp>

#include "progress/base/hash.hpp"
#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline::tcp {

std::optional<SocketAddress> SocketAddress::parse(const std::string& host, std::uint16_t port) {
  sockaddr_in four{};
  four.sin_family = AF_INET;
  four.sin_port = htons(port);
  if (inet_pton(AF_INET, host.c_str(), &four.sin_addr) == 1) return of(reinterpret_cast<const sockaddr&>(four));
  sockaddr_in6 six{};
  six.sin6_family = AF_INET6;
  six.sin6_port = htons(port);
  if (inet_pton(AF_INET6, host.c_str(), &six.sin6_addr) == 1) return of(reinterpret_cast<const sockaddr&>(six));
  return std::nullopt;
}

SocketAddress SocketAddress::of(const sockaddr& address) {
  SocketAddress result;
  std::memcpy(&result.storage, &address, sizeof address.sa_family);
  std::memcpy(&result.storage, &address, result.length());
  return result;
}

std::string SocketAddress::host() const {
  const void* number = &reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_addr;
  if (storage.ss_family == AF_INET) number = &reinterpret_cast<const sockaddr_in*>(&storage)->sin_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  check_system(inet_ntop(storage.ss_family, number, text.data(), text.size()) != nullptr);
  return text.data();
}

std::uint16_t SocketAddress::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  std::uint16_t port = 0;
  std::memcpy(&port, reinterpret_cast<const char*>(&storage) + offsetof(sockaddr_in, sin_port), sizeof port);
  return ntohs(port);
}

std::string Address::line() const {
  const std::string fields = fmt::format("towline/{}/{}/{}/{:016x}{:016x}", protocol_version, socket.host(),
                                         socket.port(), secret.words[0], secret.words[1]);
  return fmt::format("{}/{:08x}", fields, mix_all(0, fields) >> 32);
}

Address Address::parse(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  constexpr std::size_t longest = 200;
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text = trim(text);
  if (text.empty()) throw Error(Errc::invalid_argument, "is empty");
  if (!text.starts_with("towline/"))
    throw Error(Errc::invalid_argument, "does not begin with \"towline/\", as those from Endpoint::address do");

  const std::string line(text.substr(0, longest));
  std::uint64_t protocol = protocol_version;
  std::array<char, INET6_ADDRSTRLEN> host{};
  std::uint16_t port = 0;
  Secret secret;
  const int fields = std::sscanf(line.c_str(), "towline/%9" SCNu64 "/%45[^/]/%5" SCNu16 "/%16" SCNx64 "%16" SCNx64,
                                 &protocol, host.data(), &port, &secret.words.at(0), &secret.words.at(1));
  if (fields >= 2 && protocol != protocol_version) {
    throw Error(Errc::mismatch, fmt::format("is from another release of Towline: its protocol version is {}, and this "
                                            "rank's is {}",
                                            protocol, protocol_version));
  }
  const std::optional<SocketAddress> socket = SocketAddress::parse(host.data(), port);
  if (fields != 5 || !socket || Address{*socket, secret}.line() != text)
    throw Error(Errc::invalid_argument, "is damaged: it was cut short, changed, or joined with other text");
  return {*socket, secret};
}

}  // namespace towline::tcp
