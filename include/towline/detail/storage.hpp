#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <vector>

#include <towline/message.hpp>

namespace towline::detail {

/// A vector of the program's element type, which an operation owns and its future gives out.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  /// What the future's `get` refers to.
  [[nodiscard]] virtual void* value() noexcept = 0;
};

template <class T>
class GatheredStorage final : public Storage {
 public:
  GatheredStorage(std::size_t ranks, const T& own) : values(ranks, own) {}
  void* value() noexcept override { return &values; }

  std::vector<T> values;
};

/// The engine calls these, so they run no constructor of the program's.
class MessageStorage : public Storage {
 public:
  [[nodiscard]] virtual std::size_t element_bytes() const noexcept = 0;
  /// Empties the vector, and returns room for this message.
  virtual std::byte* reserve(const Status& status) = 0;
  /// Makes the vector cover that much of its room.
  virtual void grow_to(std::size_t bytes) = 0;
};

template <class T>
class MessageStorageOf final : public MessageStorage {
 public:
  void* value() noexcept override { return &message_; }
  [[nodiscard]] std::size_t element_bytes() const noexcept override { return sizeof(T); }
  std::byte* reserve(const Status& status) override {
    message_.status = status;
    message_.data.clear();
    message_.data.reserve(status.bytes / sizeof(T));
    return reinterpret_cast<std::byte*>(message_.data.data());
  }
  void grow_to(std::size_t bytes) override {
    message_.data.resize((bytes + sizeof(T) - 1) / sizeof(T), std::bit_cast<T>(std::array<std::byte, sizeof(T)>{}));
  }

 private:
  MessageOf<T> message_;
};

}  // namespace towline::detail
