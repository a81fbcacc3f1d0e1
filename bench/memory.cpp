#include "memory.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <new>
#include <stdexcept>
#include <string>

namespace bench {
namespace {

// Counting is off outside count_allocations, so that the other benchmarks' threads share no counter.
std::atomic<bool> counting = false;
std::atomic<std::uint64_t> allocations = 0;

void* counted(void* memory) {
  if (counting.load(std::memory_order_relaxed)) allocations.fetch_add(1, std::memory_order_relaxed);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

double status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stod(line.substr(key.size())) * 1024;
  }
  throw std::runtime_error("cannot measure memory: /proc/self/status has no " + key);
}

}  // namespace

std::uint64_t count_allocations(const std::function<void()>& step) {
  allocations = 0;
  counting = true;
  step();
  counting = false;
  return allocations;
}

double settle_memory() {
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    throw std::runtime_error("cannot measure memory: /proc/self/clear_refs is not writable");
  }
  return status_bytes("VmRSS:");
}

double peak_memory() { return status_bytes("VmHWM:"); }

}  // namespace bench

// The array and nothrow forms call these.

void* operator new(std::size_t bytes) { return bench::counted(std::malloc(std::max<std::size_t>(bytes, 1))); }

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return bench::counted(memalign(static_cast<std::size_t>(alignment), std::max<std::size_t>(bytes, 1)));
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
