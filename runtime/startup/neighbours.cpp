#include "runtime/startup/neighbours.hpp"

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
    : rank_(rank_in(communicator)), obstacles_(size_of(communicator)) {
  find_members(communicator, config, has_gpu);
  map_members(communicator);
}

/// Equal host names prove nothing, since containers copy them. But ranks with different ones are meant to be apart.
void Neighbours::find_members(MPI_Comm communicator, const Config& config, bool has_gpu) {
  using enum Obstacle::Kind;
  struct Wish {
    std::uint64_t token;
    std::array<char, sizeof(utsname::nodename)> host;
    int pid;
    Obstacle obstacle;
    bool has_gpu;
  };
  std::random_device random;
  Wish mine{mix(random(), random()),
            {},
            getpid(),
            {!config.shared_memory ? turned_off : (config.cuda_direct ? direct_mode : none), rank_},
            has_gpu};
  if (utsname names{}; uname(&names) == 0)
    std::string_view(names.nodename).copy(mine.host.data(), mine.host.size() - 1);
  const std::vector<Wish> all = from_every_rank(communicator, mine);
  job_ = all[0].token;
  std::unordered_map<std::string_view, int> first_on;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    processes_.push_back({all[rank].host.data(), all[rank].pid});
    hosts_.push_back(first_on.try_emplace(all[rank].host.data(), rank).first->second);
    obstacles_[rank] = all[rank].host != mine.host ? Obstacle{other_host} : (mine.obstacle ? mine : all[rank]).obstacle;
    if (rank == rank_) node_.own = static_cast<int>(node_.members.size());
    if (!obstacles_[rank]) node_.members.push_back({rank, all[rank].has_gpu});
  }
}

void Neighbours::map_members(MPI_Comm communicator) {
  struct Offer {
    SharedMemory::Address segment;
    SharedMemory::Address doorbell;
    Obstacle obstacle;
  };
  Offer mine{};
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
    mine.obstacle = {Obstacle::Kind::cannot_make, rank_, error.code().value()};
  }

  const std::vector<Offer> offers = from_every_rank(communicator, mine);
  for (shm::Node::Member& member : node_.members) {
    const Offer& offer = offers[member.rank];
    Obstacle& obstacle = obstacles_[member.rank] = (mine.obstacle ? mine : offer).obstacle;
    if (obstacle || member.rank == rank_) continue;
    try {
      member.doorbell = reinterpret_cast<Doorbell*>(mapped_->emplace_back(offer.doorbell, sizeof(Doorbell)).data());
      member.segment = mapped_->emplace_back(offer.segment, node_.layout.bytes()).data();
    } catch (const std::system_error& error) {
      obstacle = {Obstacle::Kind::cannot_map, rank_, error.code().value()};
    }
  }

  std::vector<Obstacle> theirs(obstacles_.size());
  check_mpi(MPI_Alltoall(obstacles_.data(), sizeof(Obstacle), MPI_BYTE, theirs.data(), sizeof(Obstacle), MPI_BYTE,
                         communicator),
            "MPI_Alltoall");
  for (shm::Node::Member& member : node_.members) {
    if (!obstacles_[member.rank]) obstacles_[member.rank] = theirs[member.rank];
    if (obstacles_[member.rank]) member.segment = nullptr;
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

std::string Neighbours::Obstacle::text() const {
  const std::string cause = error == ESRCH ? "its process is not visible there, as from another container"
                                           : std::generic_category().message(error);
  switch (kind) {
    case Kind::none: return "on this host";
    case Kind::other_host: return "on another host";
    case Kind::turned_off: return fmt::format("TOWLINE_SHARED_MEMORY is off on rank {}", rank);
    case Kind::direct_mode: return fmt::format("TOWLINE_CUDA_DIRECT is on for rank {}", rank);
    case Kind::cannot_make: return fmt::format("rank {} could not make shared memory: {}", rank, cause);
    default: return fmt::format("rank {} could not map its peer's memory: {}", rank, cause);
  }
}

std::vector<PeerPath> Neighbours::paths() const {
  std::vector<PeerPath> paths;
  paths.reserve(obstacles_.size());
  for (const Obstacle& obstacle : obstacles_) paths.push_back({!obstacle, obstacle.text()});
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
