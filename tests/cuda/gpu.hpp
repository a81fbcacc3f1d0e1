#pragma once

// What a program does with a GPU, through the driver API alone. Errors throw, so any thread may use these.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <towline/buffer.hpp>

#include "symbols.hpp"

/// Calls a driver function, and throws unless it succeeds.
#define CU(function, ...) gpu::check(DRIVER(function)(__VA_ARGS__), #function)

namespace gpu {

void check(CUresult result, const char* function);
/// The driver's own words.
std::string message_of(CUresult result);

/// This rank's GPU. The ranks of a host take its GPUs in turn.
int own_device();
/// Another one, if there are several.
int second_device();
bool has_primary_context(int device);
CUcontext current_context();

/// The simulator's counters.
simulator::Counts counts();

/// Makes a GPU's primary context current on this thread for a scope. As with the CUDA runtime, the context then lives
/// as long as the process.
class Use {
 public:
  explicit Use(int device = own_device());
  explicit Use(CUcontext context);
  Use(const Use&) = delete;
  ~Use();
};

/// A context of the program's own making, current for a scope.
class CreatedContext {
 public:
  CreatedContext();
  CreatedContext(const CreatedContext&) = delete;
  ~CreatedContext();

 private:
  CUcontext handle_ = nullptr;
};

class Stream {
 public:
  explicit Stream(unsigned flags = CU_STREAM_NON_BLOCKING);
  Stream(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] CUstream get() const { return handle_; }

 private:
  CUstream handle_ = nullptr;
};

class Event {
 public:
  Event();
  /// Recorded on `stream`.
  explicit Event(CUstream stream);
  Event(const Event&) = delete;
  ~Event();

  [[nodiscard]] CUevent get() const { return handle_; }

 private:
  CUevent handle_ = nullptr;
};

/// Captures a stream into a graph in global mode, in which any thread's unsafe call breaks the capture.
class Capture {
 public:
  explicit Capture(CUstream stream);
  Capture(const Capture&) = delete;
  ~Capture();

  /// The number of nodes captured. Throws if the capture was broken.
  std::size_t end();

 private:
  CUstream stream_;
  bool ended_ = false;
};

enum class Memory : std::uint8_t { pageable, pinned, device, managed, pool, mapped };

inline constexpr std::array every_memory{Memory::pageable, Memory::pinned, Memory::device,
                                         Memory::managed,  Memory::pool,   Memory::mapped};

const char* name_of(Memory memory);

using Values = std::vector<std::int32_t>;

/// `count` values that differ from place to place and from seed to seed.
Values pattern(int seed, std::size_t count);

/// Integers in one kind of memory, in the context that is current when it is made.
class Array {
 public:
  /// Leaves the values unset.
  Array(Memory memory, std::size_t count);
  Array(Memory memory, const Values& values);
  Array(const Array&) = delete;
  ~Array();

  [[nodiscard]] towline::Buffer<std::int32_t> all() const { return {data_, count_}; }
  [[nodiscard]] towline::Buffer<std::int32_t> slice(std::size_t first, std::size_t count) const {
    return {data_ + first, count};
  }

  /// These two wait for nothing but their own copy, on a stream of their own.
  void write(const Values& values, std::size_t first = 0);
  [[nodiscard]] Values read(std::size_t first, std::size_t count) const;
  /// On the simulator it also throws if queued work could still touch the array.
  [[nodiscard]] Values read() const;

  /// Stands for a kernel: `source`, which is pinned, is copied in when `stream` gets there.
  void assign_on(CUstream stream, const Array& source);

 private:
  [[nodiscard]] CUdeviceptr address(std::size_t index = 0) const;
  [[nodiscard]] bool on_host() const { return memory_ == Memory::pageable || memory_ == Memory::pinned; }
  void copy_now(CUdeviceptr to, CUdeviceptr from, std::size_t count) const;
  CUdeviceptr map_in_two_pieces();

  Memory memory_;
  std::size_t count_;
  std::size_t bytes_;  ///< As allocated.
  CUcontext context_ = current_context();
  Stream stream_;
  Values pageable_;
  std::int32_t* data_ = nullptr;
  const Array* source_ = nullptr;
};

/// The first one, or "none". Unlike the values themselves, it is short enough to print.
std::string difference(const Values& actual, const Values& expected);

}  // namespace gpu
