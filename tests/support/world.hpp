#pragma once

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include <towline/towline.hpp>

/// Whether the tests that run on both kinds of world are to use joined ones.
inline bool worlds_are_joined() { return std::getenv("JOINED_WORLDS") != nullptr; }

/// Every rank's line, in order.
inline std::vector<std::string> exchange_lines(const towline::Comm& comm, const std::string& own) {
  std::array<char, 256> mine{};
  own.copy(mine.data(), mine.size() - 1);
  std::vector<char> all(mine.size() * comm.size());
  comm.all_gather(mine, all).get();
  std::vector<std::string> lines;
  for (std::size_t start = 0; start < all.size(); start += mine.size()) lines.emplace_back(&all[start]);
  return lines;
}

/// A runtime of the MPI job's ranks. For a joined one, a runtime on MPI carries the addresses.
inline towline::Runtime start_world(const towline::Config& config = {}) {
  if (!worlds_are_joined()) return towline::Runtime(config);
  towline::Endpoint endpoint({.interface = "lo"});
  std::vector<std::string> addresses;
  {
    const towline::Runtime on_mpi({.cuda = false, .status = false});
    addresses = exchange_lines(on_mpi.world(), endpoint.address());
  }
  return towline::join(std::move(endpoint), addresses, config);
}
