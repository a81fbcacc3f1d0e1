#pragma once

// The kernels that tests launch, in the current context. On a real GPU they are real.

#include <chrono>

#include "gpu.hpp"
#include "kernels.hpp"

namespace gpu {

/// Loads them into the current context, for good, and runs each once. CUDA may put off loading a kernel until its first
/// launch, which could then wait for a kernel that is running.
void load_kernels();

/// Whether a held stream should hold up no other. It would if they shared a hardware queue, or ran in turns.
bool streams_are_independent();

/// A long kernel: it holds up a stream until it is released.
///
/// Where streams share a queue or launches block, the thread that would release it may itself be stuck behind it. So
/// there it soon ends by itself, and tests ask `over()` before they draw conclusions. Allocate and free outside its
/// scope, since those calls may wait for the whole GPU.
class Hold {
 public:
  enum class Width : bool { one_block, whole_gpu };

  /// With a time that suits the driver.
  explicit Hold(CUstream stream, Width width = Width::one_block);
  Hold(CUstream stream, std::chrono::milliseconds at_most, Width width = Width::one_block);
  Hold(const Hold&) = delete;
  ~Hold();

  void wait_until_begun() const;
  void release();
  /// True before any later work in the stream starts.
  [[nodiscard]] bool over() const;

 private:
  kernels::Flags& flags_;
};

/// Queues a kernel that writes `pattern(seed, count)`.
void fill_on(CUstream stream, const Array& array, int seed);
/// How many values a kernel finds that differ from it. This waits for the stream.
std::size_t count_wrong_on(CUstream stream, const Array& array, int seed);

}  // namespace gpu
