#include "job.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <set>
#include <stdexcept>
#include <system_error>

#include <towline/join.hpp>

namespace bench {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0)
    throw std::system_error(errno, std::generic_category(), "gethostname");
  return name.data();
}

/// A '1' for each CPU that this thread may use, and a '0' for the others.
std::string cpu_mask() {
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof sets, sets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
  }
  std::string mask;
  for (std::size_t cpu = 0; cpu < 8 * sizeof sets; ++cpu)
    mask += CPU_ISSET_S(cpu, sizeof sets, sets.data()) ? '1' : '0';
  return mask.substr(0, mask.rfind('1') + 1);
}

std::string in_words(const std::vector<towline::PeerPath>& paths, int own_rank, const std::string& remote) {
  std::map<std::string, std::vector<int>> ranks;
  for (int rank = 0; rank < std::ssize(paths); ++rank) {
    const towline::PeerPath& path = paths[rank];
    if (rank != own_rank || paths.size() == 1)
      ranks[path.shared_memory ? "shared memory" : remote + " (" + path.reason + ")"].push_back(rank);
  }
  std::string text;
  for (const auto& [path, peers] : ranks)
    text += (text.empty() ? "" : "; ") + path + (peers.size() > 1 ? " to ranks " : " to rank ") + number_list(peers);
  return text;
}

}  // namespace

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  const bool known = MPI_Error_string(code, text.data(), &length) == MPI_SUCCESS;
  throw std::runtime_error("MPI failed: " + (known ? std::string(text.data()) : "code " + std::to_string(code)));
}

// A first runtime starts MPI, so that a wrong launch gets Towline's explanation. MPI then runs until exit.
Job::Job(bool joined) : joined_(joined) {
  {
    const towline::Runtime runtime;
    config_ = runtime.config();
    paths_ = in_words(runtime.paths(), runtime.world().rank(), joined ? "TCP" : "MPI");
  }
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(MPI_COMM_WORLD, &rank_));
  for (const std::string& host : share(host_name())) placements_.push_back({host, {}});
  auto placement = placements_.begin();
  for (const std::string& mask : share(cpu_mask())) {
    for (std::size_t cpu = 0; cpu < mask.size(); ++cpu) {
      if (mask[cpu] == '1') placement->cpus.push_back(static_cast<int>(cpu));
    }
    ++placement;
  }
}

towline::Runtime Job::join(const towline::Config& config) {
  towline::Endpoint endpoint(config);
  const std::vector<std::string> addresses = share(endpoint.address());
  return towline::join(std::move(endpoint), addresses, config);
}

std::size_t Job::hosts() const {
  std::set<std::string> names;
  for (const Placement& placement : placements_) names.insert(placement.host);
  return names.size();
}

std::size_t Job::fewest_on_a_host() const {
  std::map<std::string, std::size_t> ranks;
  for (const Placement& placement : placements_) ++ranks[placement.host];
  return std::ranges::min_element(ranks, {}, [](const auto& host) { return host.second; })->second;
}

bool Job::oversubscribed() const {
  std::map<std::string, std::size_t> ranks;
  std::map<std::string, std::set<int>> cpus;
  for (const Placement& placement : placements_) {
    ++ranks[placement.host];
    cpus[placement.host].insert(placement.cpus.begin(), placement.cpus.end());
  }
  return std::ranges::any_of(ranks, [&](const auto& host) { return host.second > cpus[host.first].size(); });
}

std::vector<std::string> Job::share(const std::string& text) {
  int ranks = 0;
  check(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
  int width = static_cast<int>(text.size()) + 1;
  check(MPI_Allreduce(MPI_IN_PLACE, &width, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
  std::string own = text;
  own.resize(width);
  std::string all(own.size() * ranks, '\0');
  check(MPI_Allgather(own.data(), width, MPI_CHAR, all.data(), width, MPI_CHAR, MPI_COMM_WORLD));
  std::vector<std::string> texts(ranks);
  for (std::size_t rank = 0; rank < texts.size(); ++rank) texts[rank] = &all[rank * width];
  return texts;
}

std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check(MPI_Get_library_version(text.data(), &length));
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

std::string number_list(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    if (first > 0) text += ',';
    text += std::to_string(numbers[first]);
    if (last > first) text.append("-").append(std::to_string(numbers[last]));
  }
  return text;
}

}  // namespace bench
