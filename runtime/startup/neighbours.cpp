#include "runtime/startup/neighbours.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <system_error>
#include <unordered_map>

#include "progress/base/hash.hpp"
#include "progress/base/text.hpp"
#include "progress/base/threads.hpp"

namespace towline {

struct Neighbours::RankInfo {
  std::uint64_t random = 0;
  neighbour_socket::Address address{};
  std::array<char, sizeof(utsname::nodename)> host{};
  bool has_gpu = false;
  int pid = getpid();
  Fallback fallback{};
  cpu_set_t cpus{};  ///< Empty if they are not known.
};

Neighbours::Neighbours(Bootstrap& bootstrap, const Config& config, bool has_gpu)
    : rank_(bootstrap.rank), joined_(bootstrap.joined), fallbacks_(bootstrap.size) {
  const std::vector<RankInfo> all = exchange_infos(bootstrap, config, has_gpu);
  find_members(all);
  connect_members(bootstrap, all);
  // All go in the order of the ranks, so none waits in a circle, and few descriptors are in flight, which the kernel
  // limits for each user.
  for (shm::Node::Member& member : node_.members) {
    if (member.rank != rank_ && !fallbacks_[member.rank]) map_member(member, config.timeout);
    if (!fallbacks_[member.rank]) continue;
    member.segment = nullptr;
    sockets_.erase(member.rank);
  }
  if (!mapped_->empty()) mapped_->front().withdraw();

  const std::vector<char> mapped_all =
      bootstrap.from_every_rank<char>(std::ranges::all_of(node_.members, &shm::Node::Member::segment) ? 1 : 0);
  node_.all_mapped =
      std::ranges::all_of(node_.members, [&](const shm::Node::Member& member) { return mapped_all[member.rank] != 0; });
  bootstrap.finish(std::exchange(sockets_, {}));
}

std::vector<Neighbours::RankInfo> Neighbours::exchange_infos(Bootstrap& bootstrap, const Config& config, bool has_gpu) {
  std::random_device random;
  RankInfo mine{.random = mix(random(), random()), .has_gpu = has_gpu};
  if (config.cuda_direct) mine.fallback = {Fallback::Reason::direct_mode, rank_};
  if (!config.shared_memory) mine.fallback = {Fallback::Reason::turned_off, rank_};
  try {
    mine.address = neighbour_socket::make_address();
    if (!mine.fallback) listener_ = neighbour_socket::listen_at(mine.address);
  } catch (const std::system_error& error) {
    mine.fallback = {Fallback::Reason::cannot_make, rank_, error.code().value()};
  }
  if (utsname names{}; uname(&names) == 0)
    std::string_view(names.nodename).copy(mine.host.data(), mine.host.size() - 1);
  if (sched_getaffinity(getpid(), sizeof mine.cpus, &mine.cpus) != 0) CPU_ZERO(&mine.cpus);
  return bootstrap.from_every_rank(mine);
}

/// Equal host names prove nothing, since containers copy them. But ranks with different ones are meant to be apart.
void Neighbours::find_members(const std::vector<RankInfo>& all) {
  const RankInfo& mine = all[rank_];
  const auto shares_cpus = [&](const RankInfo& other) {
    return other.host == mine.host && CPU_EQUAL(&other.cpus, &mine.cpus);
  };
  oversubscribed_ = CPU_COUNT(&mine.cpus) > 0 && std::ranges::count_if(all, shares_cpus) > CPU_COUNT(&mine.cpus);
  job_ = all[0].random;
  std::unordered_map<std::string_view, int> first_on;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    processes_.push_back({all[rank].host.data(), all[rank].pid});
    hosts_.push_back(first_on.try_emplace(all[rank].host.data(), rank).first->second);
    fallbacks_[rank] = mine.fallback ? mine.fallback : all[rank].fallback;
    if (all[rank].host != mine.host) fallbacks_[rank] = {Fallback::Reason::other_host};
    if (rank == rank_) node_.own = static_cast<int>(node_.members.size());
    if (!fallbacks_[rank]) node_.members.push_back({rank, all[rank].has_gpu});
  }
}

void Neighbours::make_own_memory() {
  node_.layout = shm::Layout::for_node(static_cast<int>(node_.members.size()),
                                       std::ranges::any_of(node_.members, &shm::Node::Member::has_gpu));
  const SharedMemory& page = share_doorbell();
  const SharedMemory& segment = mapped_->emplace_back(node_.layout.bytes());
  own_descriptors_ = {segment.descriptor(), page.descriptor()};
  if (joined_) own_descriptors_.push_back(doorbell_event());
  shm::Node::Member& own = node_.members[node_.own];
  own.segment = segment.data();
  own.doorbell = &doorbell();
}

/// Each connects to those of lower rank. Once all have, whoever is not in a listener's backlog never will be.
void Neighbours::connect_members(Bootstrap& bootstrap, const std::vector<RankInfo>& all) {
  Fallback own;
  try {
    if (!node_.members.empty()) make_own_memory();
  } catch (const std::system_error& error) {
    own = {Fallback::Reason::cannot_make, rank_, error.code().value()};
    fall_back(own);
  }
  for (const shm::Node::Member& member : node_.members) {
    try {
      if (member.rank < rank_ && !own)
        sockets_[member.rank] = neighbour_socket::connect_to(all[member.rank].address, rank_);
    } catch (const std::system_error& error) {
      fallbacks_[member.rank] = {Fallback::Reason::cannot_connect, rank_, error.code().value()};
    }
  }

  const std::vector<Fallback> theirs = bootstrap.from_every_rank(own);
  int error = ECONNREFUSED;
  try {
    if (listener_) {
      for (auto& [rank, socket] : neighbour_socket::accept_all(listener_, all[rank_].address))
        sockets_[rank] = std::move(socket);
    }
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  }
  listener_ = {};
  for (const shm::Node::Member& member : node_.members) {
    Fallback& fallback = fallbacks_[member.rank];
    if (!own && theirs[member.rank]) fallback = theirs[member.rank];
    if (!fallback && member.rank != rank_ && !sockets_.contains(member.rank))
      fallback = {Fallback::Reason::cannot_connect, member.rank, error};
  }
}

void Neighbours::fall_back(const Fallback& fallback) {
  for (const shm::Node::Member& member : node_.members) fallbacks_[member.rank] = fallback;
}

/// A pair shares memory only if neither of them has failed to map it, so each tells the other how that went.
void Neighbours::map_member(shm::Node::Member& member, Time patience) {
  const PrivateDescriptor& socket = sockets_.at(member.rank);
  Fallback& fallback = fallbacks_[member.rank];
  try {
    neighbour_socket::send_word(socket, 0, own_descriptors_);
    const int own_error = map_passed(member, patience);
    neighbour_socket::send_word(socket, own_error);
    const int their_error = neighbour_socket::receive_word(socket, patience).value;
    if (their_error != 0) fallback = {Fallback::Reason::cannot_map, member.rank, their_error};
    if (own_error != 0) fallback = {Fallback::Reason::cannot_map, rank_, own_error};
  } catch (const std::system_error& error) {
    // The peer may yet go on, and would then not agree on the path.
    if (error.code().value() == ETIMEDOUT)
      throw Error(Errc::timeout, fmt::format("start-up timed out: rank {} has stopped answering", member.rank));
    fallback = {Fallback::Reason::cannot_connect, rank_, error.code().value()};
  }
}

int Neighbours::map_passed(shm::Node::Member& member, Time patience) try {
  std::vector<PrivateDescriptor> passed =
      neighbour_socket::receive_word(sockets_.at(member.rank), patience).descriptors;
  check_system(passed.size() == own_descriptors_.size(), EPROTO);
  member.doorbell = reinterpret_cast<Doorbell*>(mapped_->emplace_back(passed[1], sizeof(Doorbell)).data());
  member.segment = mapped_->emplace_back(passed[0], node_.layout.bytes()).data();
  if (joined_) member.doorbell_event = doorbell_events_.emplace_back(std::move(passed[2])).get();
  return 0;
} catch (const std::system_error& error) {
  if (error.code().value() == ETIMEDOUT) throw;
  return error.code().value();
}

std::vector<SharedRange> Neighbours::gpu_slots() const {
  std::vector<SharedRange> ranges;
  for (const shm::Node::Member& member : node_.members) {
    if (member.segment == nullptr) continue;
    const std::span<std::byte> slots = node_.layout.pool(member.segment, SlotKind::gpu);
    ranges.push_back({std::shared_ptr<std::byte>(mapped_, slots.data()), slots.size()});
  }
  return ranges;
}

std::string Neighbours::Fallback::text() const {
  const std::string cause = error == ECONNREFUSED ? "they are in different network namespaces, as in two containers"
                                                  : std::generic_category().message(error);
  switch (reason) {
    case Reason::none: return "on this host";
    case Reason::other_host: return "on another host";
    case Reason::turned_off: return fmt::format("TOWLINE_SHARED_MEMORY is off on rank {}", rank);
    case Reason::direct_mode: return fmt::format("TOWLINE_CUDA_DIRECT is on for rank {}", rank);
    case Reason::cannot_make: return fmt::format("rank {} could not make shared memory: {}", rank, cause);
    case Reason::cannot_connect: return fmt::format("rank {} has no socket to its neighbour: {}", rank, cause);
    default: return fmt::format("rank {} could not map its peer's memory: {}", rank, cause);
  }
}

std::vector<PeerPath> Neighbours::paths() const {
  std::vector<PeerPath> paths;
  paths.reserve(fallbacks_.size());
  for (const Fallback& fallback : fallbacks_) paths.push_back({!fallback, fallback.text()});
  return paths;
}

std::string Neighbours::summary() const {
  const std::vector<PeerPath> all = paths();
  const char* remote = joined_ ? "TCP" : "MPI";
  std::string text;
  for (std::size_t first = 0, last = 0; first < all.size(); first = ++last) {
    while (last + 1 < all.size() && all[last + 1].reason == all[first].reason) ++last;
    text += fmt::format("{}{} to {} ({})", first > 0 ? "; " : "", all[first].shared_memory ? "shared memory" : remote,
                        last > first ? fmt::format("ranks {}-{}", first, last) : fmt::format("rank {}", first),
                        all[first].reason);
  }
  return text;
}

}  // namespace towline
