#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>

#include "progress/base/time.hpp"
#include "progress/base/utf8.hpp"
#include "progress/wire/signature.hpp"

// Turns a struct into bytes and back. The struct lists its members once, for both ways:
//
//   void fields(auto& visit) { visit(id, bytes); }
//
// Text and payloads are read in place, with no copy and no allocation, which the usual serializers do not offer. Ranks
// are assumed to share a byte order, as their payloads need them to.
namespace towline::wire {

/// A longer `std::string_view` is cut.
inline constexpr std::size_t max_text_bytes = 6000;

/// Takes values apart. `Side` writes or reads each piece.
template <class Side>
class Archive {
 public:
  template <class... Fields>
  void operator()(Fields&... fields) {
    (visit(fields), ...);
  }

 private:
  Side& side() { return static_cast<Side&>(*this); }

  void visit(bool& flag) {
    std::uint8_t byte = flag ? 1 : 0;
    visit(byte);
    side().require(byte <= 1);
    flag = byte != 0;
  }

  void visit(std::string_view& text) {
    auto length = static_cast<std::uint16_t>(head_of(text, max_text_bytes).size());
    visit(length);
    side().require(length <= max_text_bytes);
    const std::span<const std::byte> bytes = side().borrow(text.data(), length);
    text = {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  /// A payload is aligned, since a reduction reads it where it lies.
  void visit(std::span<const std::byte>& payload) {
    auto length = static_cast<std::uint32_t>(payload.size());
    visit(length);
    side().align();
    payload = side().borrow(payload.data(), length);
  }

  template <class T>
  void visit(std::optional<T>& value) {
    bool present = value.has_value();
    visit(present);
    if (present) visit(value ? *value : value.emplace());
  }

  template <class T>
  void visit(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Time>) {
      side().copy(&value, sizeof value);
      if constexpr (std::is_enum_v<T>) side().require(is_valid(value));
    } else if constexpr (std::ranges::range<T>) {
      std::uint64_t count = value.size();
      visit(count);
      value.resize(side().bounded(count));
      for (auto& element : value) visit(element);
    } else if constexpr (!std::is_empty_v<T>) {
      value.fields(side());
    }
  }
};

class Writer : public Archive<Writer> {
 public:
  /// With no destination, it only counts the bytes.
  explicit Writer(std::byte* destination = nullptr) : destination_(destination) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  void copy(const void* from, std::size_t bytes) {
    if (destination_ != nullptr && bytes > 0) std::memcpy(destination_ + size_, from, bytes);
    size_ += bytes;
  }
  std::span<const std::byte> borrow(const void* from, std::size_t bytes) {
    copy(from, bytes);
    return {static_cast<const std::byte*>(from), bytes};
  }
  void align() {
    constexpr std::byte zero{};
    while (size_ % sizeof(std::uint64_t) != 0) copy(&zero, 1);
  }
  static std::size_t bounded(std::size_t count) { return count; }
  static void require(bool /*condition*/) {}

 private:
  std::byte* destination_;
  std::size_t size_ = 0;
};

/// It never reads past its bytes. What it has read counts only if it is still `intact` at the end.
class Reader : public Archive<Reader> {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes), size_(bytes.size()) {}

  [[nodiscard]] bool intact() const { return intact_; }
  [[nodiscard]] std::span<const std::byte> rest() const { return rest_; }
  void copy(void* to, std::size_t bytes) {
    if (bytes > rest_.size()) return require(false);
    std::memcpy(to, rest_.data(), bytes);
    rest_ = rest_.subspan(bytes);
  }
  std::span<const std::byte> borrow(const void* /*written*/, std::size_t bytes) {
    const std::span<const std::byte> taken = rest_.first(bounded(bytes));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  void align() { borrow(nullptr, (rest_.size() - size_) % sizeof(std::uint64_t)); }
  /// The count, or zero if fewer bytes than that are left.
  std::size_t bounded(std::size_t count) {
    require(count <= rest_.size());
    return count <= rest_.size() ? count : 0;
  }
  void require(bool condition) { intact_ &= condition; }

 private:
  std::span<const std::byte> rest_;
  std::size_t size_;
  bool intact_ = true;
};

}  // namespace towline::wire
