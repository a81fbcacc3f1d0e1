#pragma once

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

namespace towline::cuda {

/// Asks the kernel, for when the driver cannot say. Device memory is not readable. Managed memory is, but it may still
/// wait for a GPU's work, and it shows by the file that it is mapped from.
inline bool is_surely_host_memory(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  // Each line is "start-end rwxp offset device inode file", in order of address.
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const std::uintptr_t start = std::strtoull(line.c_str(), &rest, 16);
    if (*rest != '-' || std::strtoull(rest + 1, &rest, 16) <= address) continue;
    return start <= address && std::string_view(rest).starts_with(" r") && line.find("nvidia-uvm") == std::string::npos;
  }
  return false;
}

}  // namespace towline::cuda
