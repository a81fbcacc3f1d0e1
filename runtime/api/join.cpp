#include <sys/resource.h>

#include <filesystem>

#include <towline/join.hpp>

#include "progress/base/text.hpp"
#include "runtime/startup/core.hpp"
#include "runtime/startup/settings.hpp"
#include "runtime/startup/tcp_bootstrap.hpp"

namespace towline {
namespace {

[[noreturn]] void throw_system_failure(const char* call, const std::system_error& error) {
  const int code = error.code().value();
  const bool lacks_descriptors = code == EMFILE || code == ENFILE;
  throw Error(lacks_descriptors ? Errc::limit : Errc::launch,
              fmt::format("{}: {}{}", call, error.code().message(),
                          lacks_descriptors ? ". `ulimit -n` sets the limit on descriptors" : ""));
}

std::vector<tcp::Address> parse_all(const std::vector<std::string>& lines) {
  std::vector<tcp::Address> addresses;
  std::map<std::string, std::size_t> places;
  for (std::size_t place = 0; place < lines.size(); ++place) {
    try {
      addresses.push_back(tcp::Address::parse(lines[place]));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("join: the address of rank {} {}", place, error.what()));
    }
    const auto [first, is_new] = places.try_emplace(addresses.back().line(), place);
    if (!is_new) {
      throw Error(Errc::invalid_argument,
                  fmt::format("join: the list has one address twice, as rank {} and as rank {}", first->second, place));
    }
  }
  return addresses;
}

/// Connections are made when they are needed, and by then it would be too late to say that there is no room for them.
void reserve_descriptors(std::size_t ranks) {
  constexpr std::size_t per_peer = 3;
  constexpr std::size_t per_world = 32;
  std::error_code no_proc;
  const std::size_t open = std::distance(std::filesystem::directory_iterator("/proc/self/fd", no_proc), {});
  const std::size_t needed = per_peer * (ranks - 1) + per_world;
  rlimit limit{};
  check_system(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  if (open + needed <= limit.rlim_cur) return;
  if (open + needed > limit.rlim_max) {
    throw Error(Errc::limit, fmt::format("join: a world of {} ranks may need {} descriptors, but this process has {} "
                                         "open, and `ulimit -n` allows {}",
                                         ranks, needed, open, limit.rlim_max));
  }
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, std::max(limit.rlim_cur, open) + needed);
  check_system(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

}  // namespace

Endpoint::Endpoint(const Config& config) {
  try {
    port_ = std::make_unique<tcp::Port>(resolve(config).interface);
  } catch (const std::system_error& error) {
    throw_system_failure("Endpoint", error);
  }
}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;
Endpoint& Endpoint::operator=(Endpoint&& other) noexcept = default;
Endpoint::~Endpoint() = default;

std::string Endpoint::address() const {
  if (!port_) throw Error(Errc::invalid_argument, "this Endpoint was moved from");
  return port_->address.line();
}

Runtime join(Endpoint endpoint, const std::vector<std::string>& addresses, const Config& config) try {
  const std::string own = endpoint.address();
  std::vector<tcp::Address> parsed = parse_all(addresses);
  const auto rank = static_cast<int>(std::ranges::find(parsed, own, &tcp::Address::line) - parsed.begin());
  if (rank == std::ssize(parsed)) {
    throw Error(Errc::invalid_argument,
                fmt::format("join: the list has {} addresses, and this endpoint's is not among them", parsed.size()));
  }
  reserve_descriptors(parsed.size());
  return detail::Access::runtime(detail::Core::join(config, [&](const Config& resolved) {
    return std::make_unique<TcpBootstrap>(std::move(detail::Access::port(endpoint)), std::move(parsed), rank, resolved);
  }));
} catch (const std::system_error& error) {
  throw_system_failure("join", error);
}

}  // namespace towline
