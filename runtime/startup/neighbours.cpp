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
#include "runtime/startup/handshake.hpp"

namespace towline {

Neighbours::Neighbours(MPI_Comm communicator, const Config& config, bool has_gpu)
    : rank_(rank_in(communicator)), fallbacks_(size_of(communicator)) {
  find_members(communicator, config, has_gpu);
  map_members(communicator);
}

/// Equal host names prove nothing, since containers copy them. But ranks with different ones are meant to be apart.
void Neighbours::find_members(MPI_Comm communicator, const Config& config, bool has_gpu) {
  struct RankInfo {
    std::uint64_t random = 0;
    std::array<char, sizeof(utsname::nodename)> host{};
    int pid = getpid();
    Fallback fallback{};
    bool has_gpu = false;
    cpu_set_t cpus{};  ///< Empty if they are not known.
  };
  std::random_device random;
  RankInfo mine{.random = mix(random(), random()), .has_gpu = has_gpu};
  if (config.cuda_direct) mine.fallback = {Fallback::Reason::direct_mode, rank_};
  if (!config.shared_memory) mine.fallback = {Fallback::Reason::turned_off, rank_};
  if (utsname names{}; uname(&names) == 0)
    std::string_view(names.nodename).copy(mine.host.data(), mine.host.size() - 1);
  const bool knows_cpus = sched_getaffinity(getpid(), sizeof mine.cpus, &mine.cpus) == 0;
  const std::vector<RankInfo> all = from_every_rank(communicator, mine);
  const auto shares_cpus = [&](const RankInfo& other) {
    return other.host == mine.host && CPU_EQUAL(&other.cpus, &mine.cpus);
  };
  oversubscribed_ = knows_cpus && std::ranges::count_if(all, shares_cpus) > CPU_COUNT(&mine.cpus);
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

void Neighbours::map_members(MPI_Comm communicator) {
  struct Addresses {
    SharedMemory::Address segment;
    SharedMemory::Address doorbell;
    Fallback fallback;
  };
  Addresses mine{};
  try {
    if (!node_.members.empty()) {
      node_.layout = shm::Layout::for_node(static_cast<int>(node_.members.size()),
                                           std::ranges::any_of(node_.members, &shm::Node::Member::has_gpu));
      mine.doorbell = share_doorbell().address();
      mine.segment = mapped_->emplace_back(node_.layout.bytes()).address();
      node_.members[node_.own].segment = mapped_->front().data();
      node_.members[node_.own].doorbell = &doorbell();
    }
  } catch (const std::system_error& error) {
    mine.fallback = {Fallback::Reason::cannot_make, rank_, error.code().value()};
  }

  const std::vector<Addresses> all = from_every_rank(communicator, mine);
  for (shm::Node::Member& member : node_.members) {
    const Addresses& peer = all[member.rank];
    Fallback& fallback = fallbacks_[member.rank];
    fallback = mine.fallback ? mine.fallback : peer.fallback;
    if (fallback || member.rank == rank_) continue;
    try {
      member.doorbell = reinterpret_cast<Doorbell*>(mapped_->emplace_back(peer.doorbell, sizeof(Doorbell)).data());
      member.segment = mapped_->emplace_back(peer.segment, node_.layout.bytes()).data();
    } catch (const std::system_error& error) {
      fallback = {Fallback::Reason::cannot_map, rank_, error.code().value()};
    }
  }

  // A pair shares memory only if neither of them has failed to map it.
  struct Outcome {
    Fallback of_pair;
    bool mapped_all;
  };
  const bool mapped_all = std::ranges::all_of(node_.members, &shm::Node::Member::segment);
  std::vector<Outcome> own;
  own.reserve(fallbacks_.size());
  for (const Fallback& fallback : fallbacks_) own.push_back({fallback, mapped_all});
  std::vector<Outcome> theirs(own.size());
  check_mpi(MPI_Alltoall(own.data(), sizeof(Outcome), MPI_BYTE, theirs.data(), sizeof(Outcome), MPI_BYTE, communicator),
            "MPI_Alltoall");
  node_.all_mapped = true;
  for (shm::Node::Member& member : node_.members) {
    node_.all_mapped &= theirs[member.rank].mapped_all;
    if (!fallbacks_[member.rank]) fallbacks_[member.rank] = theirs[member.rank].of_pair;
    if (fallbacks_[member.rank]) member.segment = nullptr;
  }
  if (!mapped_->empty()) mapped_->front().withdraw();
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
  const std::string cause = error == ESRCH ? "its process is not visible there, as from another container"
                                           : std::generic_category().message(error);
  switch (reason) {
    case Reason::none: return "on this host";
    case Reason::other_host: return "on another host";
    case Reason::turned_off: return fmt::format("TOWLINE_SHARED_MEMORY is off on rank {}", rank);
    case Reason::direct_mode: return fmt::format("TOWLINE_CUDA_DIRECT is on for rank {}", rank);
    case Reason::cannot_make: return fmt::format("rank {} could not make shared memory: {}", rank, cause);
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
  std::string text;
  for (std::size_t first = 0, last = 0; first < all.size(); first = ++last) {
    while (last + 1 < all.size() && all[last + 1].reason == all[first].reason) ++last;
    text += fmt::format("{}{} to {} ({})", first > 0 ? "; " : "", all[first].shared_memory ? "shared memory" : "MPI",
                        last > first ? fmt::format("ranks {}-{}", first, last) : fmt::format("rank {}", first),
                        all[first].reason);
  }
  return text;
}

}  // namespace towline
