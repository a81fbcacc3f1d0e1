#include "status/client.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <map>
#include <system_error>

namespace towline::status {
namespace {

using namespace std::chrono_literals;

/// A rank that waits for a frozen one answers after half a second.
constexpr Time ask_the_others_after = 700ms;
constexpr Time answer_timeout = 1700ms;
constexpr int most_ranks = 1 << 20;

bool descends_from(int pid, int ancestor) {
  while (pid > 1 && pid != ancestor) {
    std::ifstream file(fmt::format("/proc/{}/status", pid));
    pid = 0;
    for (std::string line; std::getline(file, line) && std::sscanf(line.c_str(), "PPid: %d", &pid) != 1;) continue;
  }
  return pid == ancestor;
}

/// The connection to one rank, and the bytes that have come so far.
struct Connection {
  enum class Stage : std::uint8_t { unasked, reading, closed, gone };

  void connect_to(const StatusAddress& address) {
    socket = open_status_socket();
    if (socket.get() < 0) throw std::system_error(errno, std::generic_category(), "cannot open a socket");
    if (address.apply(connect, socket.get()) == 0) {
      stage = peer_is_this_user(socket) ? Stage::reading : Stage::gone;
    } else if (errno != EAGAIN) {
      stage = Stage::gone;
    }
  }

  /// Returns whether the connection has ended.
  bool read_more() {
    std::array<char, 1 << 16> buffer{};
    const ssize_t count = read(socket.get(), buffer.data(), buffer.size());
    if (count > 0) bytes.append(buffer.data(), count);
    if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR))) return false;
    stage = count == 0 ? Stage::closed : Stage::gone;
    return true;
  }

  Stage stage = Stage::unasked;
  Descriptor socket;
  std::string bytes;
};

std::optional<Picture> picture_of_silence(const Job& job, std::span<const Connection> connections) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  if (gethostname(host.data(), host.size() - 1) != 0) host = {};
  std::vector<ProcessId> processes(job.front().ranks);
  std::vector<Reply> replies(processes.size(), {Standing::unasked});
  bool any = false;
  for (std::size_t i = 0; i < job.size(); ++i) {
    Connection again;
    again.connect_to(job[i]);
    if (connections[i].stage == Connection::Stage::gone || again.stage == Connection::Stage::gone) continue;
    processes[job[i].rank] = {host.data(), job[i].pid};
    replies[job[i].rank].standing = Standing::silent;
    any = true;
  }
  return any ? std::optional(picture_of(processes, replies)) : std::nullopt;
}

}  // namespace

std::vector<Job> find_jobs(std::optional<int> pid) {
  std::ifstream sockets("/proc/net/unix");
  if (!sockets) throw std::system_error(errno, std::generic_category(), "cannot read /proc/net/unix");
  // A rank's connections are listed under its name too.
  std::map<std::tuple<std::uint64_t, std::uint64_t, int>, std::map<int, StatusAddress>> found;
  for (std::string line; std::getline(sockets, line);) {
    const auto address = StatusAddress::parse(line.substr(line.find('@') + 1));
    if (address && address->user == geteuid() && address->ranks <= most_ranks)
      found[{address->job, address->protocol, address->ranks}].emplace(address->rank, *address);
  }
  std::vector<Job> jobs;
  for (const auto& [key, ranks] : found) {
    Job job;
    for (const auto& [rank, address] : ranks) job.push_back(address);
    const auto named =
        std::ranges::find_if(job, [&](const StatusAddress& each) { return !pid || descends_from(each.pid, *pid); });
    if (named == job.end()) continue;
    std::iter_swap(job.begin(), named);
    jobs.push_back(std::move(job));
  }
  return jobs;
}

std::optional<Picture> ask(const Job& job) {
  using Stage = Connection::Stage;
  if (job.front().protocol != protocol_version) {
    Connection connection;
    connection.connect_to(job.front());
    if (connection.stage != Stage::reading) return std::nullopt;
    throw std::runtime_error(
        fmt::format("process {} runs another version of Towline: use that version's towline-status", job.front().pid));
  }
  std::vector<Connection> connections(job.size());
  const auto pending = [](const Connection& connection) { return connection.stage <= Stage::reading; };
  const Time start = steady_now();
  for (Time waited{}; waited < answer_timeout && std::ranges::any_of(connections, pending);
       waited = steady_now() - start) {
    const bool all = waited >= ask_the_others_after || !pending(connections.front());
    std::vector<pollfd> watched;
    for (std::size_t i = 0; i < (all ? connections.size() : 1); ++i) {
      if (connections[i].stage == Stage::unasked) connections[i].connect_to(job[i]);
      watched.push_back({connections[i].stage == Stage::reading ? connections[i].socket.get() : -1, POLLIN, 0});
    }
    if (poll(watched.data(), watched.size(), 20) <= 0) continue;
    for (std::size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents == 0 || !connections[i].read_more()) continue;
      if (std::optional<Picture> picture = unpack_picture(connections[i].bytes)) return picture;
    }
  }
  return picture_of_silence(job, connections);
}

}  // namespace towline::status
