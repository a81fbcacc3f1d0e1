#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include <towline/config.hpp>
#include <towline/options.hpp>

#include "progress/base/log.hpp"
#include "progress/base/shared_memory.hpp"
#include "progress/device/device.hpp"

namespace towline {

/// A runtime's view of CUDA, for the callers' threads; any may use it. It makes no context, and sets a GPU up only when
/// a call brings its memory or its streams.
class Gpus {
 public:
  /// Borrows the config and the log. `slots` are those of the node's shared memory that are for GPUs.
  Gpus(const Config& config, const Log& log, std::vector<SharedRange> slots);
  ~Gpus();

  static bool has_driver(const Config& config);
  /// Finds out where a buffer is. Pinned memory counts as the host's, and managed memory as a GPU's.
  /// Throws if `bytes` run past a device allocation. A driver's error, here or in `capture`, becomes a gate that fails.
  Memory locate(const void* pointer, std::size_t bytes);
  /// Marks the work that an operation on `in` and `out` must wait for, as it stands now. Null entries come last.
  std::array<GatePtr, 3> capture(After after, Memory in, Memory out);
  /// For a process that is ending in failure: its threads stop calling the driver, which is about to go.
  void abandon();

 private:
  class Loaded;
  std::unique_ptr<Loaded> loaded_;  ///< Null without a driver.
};

}  // namespace towline
