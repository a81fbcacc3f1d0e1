#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>

#include <towline/towline.hpp>

#include "launches.hpp"
#include "support/expect.hpp"
#include "support/world.hpp"

using namespace std::chrono_literals;
using gpu::Array;
using gpu::Hold;
using gpu::Memory;
using gpu::pattern;
using gpu::Values;
using towline::Errc;
using towline::Future;
using towline::Op;

#define REQUIRE_VALUES(array, expected) REQUIRE(gpu::difference((array).read(), expected) == "none")

/// A runtime for one test, with the ranks in a ring. A single rank is its own neighbour.
struct Job {
  explicit Job(const towline::Config& config = {}) : runtime(start_world(config)) {}

  /// A count of integers that fills this many chunks and a part of one more.
  [[nodiscard]] std::size_t chunks(std::size_t whole) const {
    return whole * runtime.config().chunk_bytes / sizeof(std::int32_t) + 1001;
  }

  /// What an all-reduce of every rank's `pattern(rank, count)` gives.
  [[nodiscard]] gpu::Values sum_of_patterns(std::size_t count) const {
    gpu::Values sum(count);
    for (int member = 0; member < size; ++member) {
      const gpu::Values values = gpu::pattern(member, count);
      for (std::size_t i = 0; i < count; ++i) sum[i] += values[i];
    }
    return sum;
  }

  /// Sends `out` to the next rank and receives `in` from the previous one.
  [[nodiscard]] towline::Future<void> pass(const gpu::Array& out, const gpu::Array& in,
                                           const towline::Options& options = {}) const {
    return when_all(world.recv(in.all(), previous, options), world.send(out.all(), next, options));
  }

  /// Gets the current GPU's set-up over with, which is the one step that may wait for a held stream.
  void warm_up() const {
    const gpu::Array out(Memory::device, gpu::pattern(rank, 1));
    const gpu::Array in(Memory::device, 1);
    pass(out, in).get();
    world.barrier().get();
  }

  towline::Runtime runtime;
  towline::Comm world = runtime.world();
  int rank = world.rank();
  int size = world.size();
  int next = (rank + 1) % size;
  int previous = (rank + size - 1) % size;
};

/// A job whose own GPU is selected and set up.
struct WarmJob : gpu::Use, Job {
  explicit WarmJob(const towline::Config& config = {}) : Job(config) { warm_up(); }
};

inline bool has_failed(const towline::Future<void>& future) {
  try {
    future.get();
  } catch (const towline::Error&) {
    return true;
  }
  return false;
}

/// Gives a wrong build time to run ahead, and tells whether `future` got past a hold that is still in place.
inline bool overtakes(const towline::Future<void>& future, const gpu::Hold& hold) {
  return future.wait_for(15ms) && !hold.over();
}

/// Collects the log for a scope. Read it once the runtime has shut down, which flushes it.
class Log {
 public:
  Log() {
    towline::set_log_sink([this](towline::LogLevel, std::string_view entry) {
      const std::lock_guard lock(mutex_);
      text_.append(entry).append("\n");
    });
  }
  ~Log() { towline::set_log_sink({}); }

  [[nodiscard]] bool has(std::string_view part) {
    const std::lock_guard lock(mutex_);
    UNSCOPED_INFO(text_);
    return text_.find(part) != std::string::npos;
  }

 private:
  std::mutex mutex_;
  std::string text_;
};
