#pragma once

// Ranks that no launcher started find each other in a folder that all of them can see.

#include <chrono>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <towline/towline.hpp>

/// The folder must be new for each job. An address holds a secret, so keep other users out of it, as `mktemp -d` does.
inline towline::Runtime meet_in(const std::filesystem::path& folder, int rank, int ranks) {
  using namespace std::chrono_literals;
  if (rank < 0 || rank >= ranks)
    throw std::invalid_argument("there is no rank " + std::to_string(rank) + " among " + std::to_string(ranks));
  const auto file_of = [&](int owner) { return folder / ("address-" + std::to_string(owner)); };
  if (exists(file_of(rank))) throw std::runtime_error(folder.string() + " is another job's: use a new folder");

  towline::Endpoint endpoint;
  // It is renamed, so that nobody reads half of it.
  const std::filesystem::path draft = file_of(rank).concat(".draft");
  if (!(std::ofstream(draft) << endpoint.address() << std::endl))
    throw std::runtime_error("cannot write " + draft.string());
  std::filesystem::rename(draft, file_of(rank));

  const auto deadline = std::chrono::steady_clock::now() + 60s;
  std::vector<std::string> addresses(ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    while (!std::getline(std::ifstream(file_of(peer)), addresses[peer])) {
      if (std::chrono::steady_clock::now() > deadline)
        throw std::runtime_error("rank " + std::to_string(peer) + " has not come to " + folder.string() + " in 60 s");
      std::this_thread::sleep_for(10ms);
    }
  }
  return towline::join(std::move(endpoint), addresses);
}
