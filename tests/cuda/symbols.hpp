#pragma once

// The driver is loaded at run time, so that one test binary runs on the simulated driver and on a real one.

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "simulator/controls.hpp"

namespace gpu {

/// Null if there is no driver, or it lacks the symbol.
inline void* find_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

inline void* symbol(const char* name) {
  void* found = find_symbol(name);
  if (found == nullptr) throw std::runtime_error(std::string("found no libcuda.so.1 that has ") + name);
  return found;
}

inline bool simulated() { return find_symbol("simulator_counts") != nullptr; }

}  // namespace gpu

#define GPU_QUOTE(name) #name
/// The symbol that cuda.h's macros turn a function's name into.
#define GPU_SYMBOL(function) GPU_QUOTE(function)
/// A function of the driver or of the simulator's controls, ready to call.
#define DRIVER(function) (reinterpret_cast<decltype(&(function))>(gpu::symbol(GPU_SYMBOL(function))))
