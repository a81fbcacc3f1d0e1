// Stands in for gpus.cpp in a build without the CUDA toolkit.

#include <towline/error.hpp>

#include "progress/device/cuda/gpus.hpp"

namespace towline {

class Gpus::Loaded {};

Gpus::Gpus(const Config& /*config*/, const Log& log, std::vector<SharedRange> /*slots*/) {
  log.write(LogLevel::info, "this build is host-only: every buffer counts as host memory");
}

Gpus::~Gpus() = default;

bool Gpus::has_driver(const Config& /*config*/) { return false; }

void Gpus::abandon() {}

Memory Gpus::locate(const void* pointer, std::size_t /*bytes*/) {
  return {static_cast<std::byte*>(const_cast<void*>(pointer))};
}

std::array<GatePtr, 3> Gpus::capture(After after, Memory /*in*/, Memory /*out*/) {
  if (reinterpret_cast<std::uintptr_t>(after.handle()) <= 2) return {};  // No handle, or a default stream's.
  throw Error(Errc::cuda, "`after` names a stream or an event, but Towline was built without the CUDA toolkit");
}

}  // namespace towline
