#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "progress/base/descriptor.hpp"

namespace towline {

/// Zeroed memory that other processes of this user can map. It is in no file system, so it needs no `/dev/shm`, and
/// ends with the last process that maps it. Its pages are reserved and its size is sealed, so no access can fault.
class SharedMemory {
 public:
  /// What another process needs to find it. Process ids repeat across hosts and containers, and the token does not.
  struct Address {
    std::int32_t process = 0;
    std::int32_t descriptor = -1;
    std::uint64_t token = 0;
  };

  /// Creates new memory. Throws `std::system_error`.
  explicit SharedMemory(std::size_t bytes);
  /// Maps another process's memory. Throws `std::system_error`, with `ESRCH` if the address leads to something else.
  SharedMemory(const Address& address, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] Address address() const;
  /// From now on no other process can map it.
  void withdraw() { file_ = Descriptor(); }

 private:
  void map(std::size_t bytes);

  std::uint64_t token_ = 0;
  Descriptor file_;
  std::shared_ptr<std::byte> data_;
};

/// A part of a shared mapping. Locking `start` keeps the whole mapped.
struct SharedRange {
  std::weak_ptr<std::byte> start;
  std::size_t bytes = 0;
};

}  // namespace towline
