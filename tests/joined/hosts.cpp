#include "joined/hosts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "joined/ranks.hpp"

static std::string address_of(int host) { return "192.0.2." + std::to_string(host + 1); }

static bool succeeds(const std::string& command) {
  return std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) == 0;
}

bool TwoHosts::are_allowed() {
  if (succeeds("unshare --net --uts ip link add one type veth peer name other")) return true;
  WARN("two hosts are left out, as this user cannot make network namespaces");
  return false;
}

TwoHosts::TwoHosts() {
  on_threads(2, [this](int host) {
    ensure(unshare(CLONE_NEWNET) == 0, "a network namespace can be made");
    networks_.at(host) = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
  });
  const std::string second = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(networks_[1]);
  run(0, "ip link add link0 type veth peer name link0 netns " + second);
  for (const int host : {0, 1})
    run(host, "ip address add " + address_of(host) + "/24 dev link0 && ip link set lo up && ip link set link0 up");
  run(0, "until ip link show link0 | grep -q 'state UP'; do sleep 0.01; done");
}

TwoHosts::~TwoHosts() {
  for (const int network : networks_) close(network);
}

void TwoHosts::enter(int host) const {
  const std::string name = "host" + std::to_string(host);
  ensure(setns(networks_.at(host), CLONE_NEWNET) == 0, "the host's network can be entered");
  ensure(unshare(CLONE_NEWUTS) == 0, "the host has a name of its own");
  ensure(sethostname(name.data(), name.size()) == 0, "the host can be named");
}

void TwoHosts::on_host(int host, const std::function<void()>& work) const {
  on_threads(1, [&](int) {
    enter(host);
    work();
  });
}

void TwoHosts::run(int host, const std::string& command) const {
  on_host(host, [&] { ensure(succeeds(command), command.c_str()); });
}

void TwoHosts::cut() const {
  for (const int host : {0, 1})
    run(host, "ip neighbour replace " + address_of(1 - host) + " lladdr 02:00:00:00:00:99 dev link0");
}

void TwoHosts::heal() const {
  for (const int host : {0, 1}) run(host, "ip neighbour delete " + address_of(1 - host) + " dev link0");
}

void TwoHosts::limit(const std::string& rate, int queue_bytes) const {
  for (const int host : {0, 1})
    run(host, "tc qdisc add dev link0 root tbf rate " + rate + " burst 8kb limit " + std::to_string(queue_bytes));
}

bool TwoHosts::has_dropped_packets() const {
  bool dropped = false;
  on_host(0, [&] { dropped = succeeds("tc -s qdisc show dev link0 | grep -q 'dropped [1-9]'"); });
  return dropped;
}
