#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "progress/base/forks.hpp"

namespace towline {

/// Zeroed memory that can be passed to other processes. It is in no file system, so it needs no `/dev/shm`, and
/// ends with the last process that maps it. Its pages are reserved and its size is sealed, so no access can fault.
class SharedMemory {
 public:
  /// Creates new memory. Throws `std::system_error`.
  explicit SharedMemory(std::size_t bytes);
  /// Maps the memory that another process has passed. Throws `std::system_error`.
  SharedMemory(const PrivateDescriptor& file, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  /// What to pass.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  /// From now on no other process can map it.
  void withdraw() { file_ = {}; }

 private:
  void map(int file, std::size_t bytes);

  PrivateDescriptor file_;
  std::shared_ptr<std::byte> data_;
};

/// A part of a shared mapping. Locking `start` keeps the whole mapped.
struct SharedRange {
  std::weak_ptr<std::byte> start;
  std::size_t bytes = 0;
};

}  // namespace towline
