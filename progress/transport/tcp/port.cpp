#include "progress/transport/tcp/port.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <memory>
#include <vector>

#include <spdlog/fmt/ranges.h>
#include <towline/error.hpp>

#include "progress/base/text.hpp"

namespace towline::tcp {
namespace {

struct Interface {
  std::string name;
  unsigned flags = 0;
  SocketAddress address;
};

/// One entry for each address of an interface that is up. A link-local one would mean nothing on another host.
std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  check_system(getifaddrs(&first) == 0);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (each->ifa_flags & IFF_UP) == 0) continue;
    const SocketAddress address = SocketAddress::of(*each->ifa_addr);
    if (!address.host().starts_with("fe80:")) found.push_back({each->ifa_name, each->ifa_flags, address});
  }
  return found;
}

/// The least is the likeliest to lead to other hosts. The bridges of containers and virtual machines have the same
/// address on every host, and so have the adapters that lead to a server's management controller.
auto unsuitability(const Interface& interface) {
  constexpr std::array bridges{"docker", "br-", "virbr", "podman", "cni", "lxc", "lxd", "flannel", "kube-", "vmnet"};
  const bool is_bridge =
      std::ranges::any_of(bridges, [&](const char* prefix) { return interface.name.starts_with(prefix); });
  const bool stays_on_host = is_bridge || interface.address.host().starts_with("169.254.");
  return std::tuple((interface.flags & IFF_LOOPBACK) != 0, stays_on_host, (interface.flags & IFF_RUNNING) == 0,
                    interface.address.storage.ss_family != AF_INET);
}

SocketAddress choose(const std::string& wanted) {
  std::vector<Interface> all = list_interfaces();
  std::ranges::stable_sort(all, {}, unsuitability);
  const bool bracketed = wanted.starts_with('[') && wanted.ends_with(']');
  const auto number = SocketAddress::parse(bracketed ? wanted.substr(1, wanted.size() - 2) : wanted, 0);
  std::vector<std::string> choices;
  for (const Interface& each : all) {
    if (wanted.empty() || each.name == wanted || (number && number->host() == each.address.host())) return each.address;
    choices.push_back(fmt::format("{} ({})", printable(each.name), each.address.host()));
  }
  if (all.empty()) throw Error(Errc::launch, "no network interface of this host is up, not even the loopback");
  throw Error(Errc::invalid_argument,
              fmt::format("TOWLINE_INTERFACE is {}, but no interface that is up has that name or address. This host "
                          "has {}",
                          quote(wanted), fmt::join(choices, ", ")));
}

}  // namespace

Port::Port(const std::string& interface) : address{choose(interface), Secret::make()} {
  listener = Descriptor(socket(address.socket.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  check_system(listener.get() >= 0);
  check_system(bind(listener.get(), address.socket.get(), address.socket.length()) == 0);
  // The kernel then keeps a connection to itself until it has said something. Where it cannot, `Acceptor` waits.
  constexpr int deferred_seconds = 10;
  std::ignore = setsockopt(listener.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &deferred_seconds, sizeof deferred_seconds);
  check_system(listen(listener.get(), SOMAXCONN) == 0);
  socklen_t length = sizeof address.socket.storage;
  check_system(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address.socket.storage), &length) == 0);
}

}  // namespace towline::tcp
