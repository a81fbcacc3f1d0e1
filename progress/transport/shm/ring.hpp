#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

// A ring of records with one writer and one reader, over any byte range. Each end keeps its own position, and checks
// whatever it reads of the other's.
//
// The reader polls the head of the next record, so a small record reaches it in one cache line. That head is zero until
// the record is whole: the writer clears it before it publishes the record in front of it.
namespace towline::shm {

/// A record starts a cache line, so the two ends never work on the same one.
inline constexpr std::size_t line_bytes = 64;

/// Thrown when the other end has written what no ring can hold.
struct Corrupt {};

/// The head of a record. Its body follows.
struct Record {
  enum class Kind : std::uint32_t {
    none,
    packet,
    part_of_packet,
    chunk,      ///< The body says which slot has been filled.
    expulsion,  ///< The writer takes the reader to be lost, and writes no more.
  };

  [[nodiscard]] std::size_t length() const {
    return (sizeof(Record) + bytes + line_bytes - 1) / line_bytes * line_bytes;
  }

  Kind kind = Kind::none;
  std::uint32_t bytes = 0;
};

/// Positions count bytes, and never wrap. CPUs fetch cache lines in pairs, so this has two to itself.
struct alignas(2 * line_bytes) RingState {
  std::atomic<std::uint64_t> read;        ///< Publishes that the reader is done with the records before it.
  std::atomic<std::uint32_t> wants_room;  ///< Publishes nothing.
};

struct Ring {
  RingState* state = nullptr;
  std::span<std::byte> bytes{};  ///< Their number is a power of two.

  [[nodiscard]] std::span<std::byte> from(std::uint64_t position) const {
    return bytes.subspan(position & (bytes.size() - 1));
  }
  /// It publishes the record's body, the slot that it names, and that the next head is clear. Both ends use it in the
  /// sequentially consistent order, which the doorbell needs.
  [[nodiscard]] std::atomic_ref<std::uint64_t> head_at(std::uint64_t position) const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(from(position).data()));
  }
};

class RingWriter {
 public:
  explicit RingWriter(Ring ring = {}) : ring_(ring) {}

  /// The most that the next record's body can have, or -1 if the ring is full. The reader is then asked to tell when
  /// it has made room.
  std::ptrdiff_t room(std::size_t wanted) {
    if (free_bytes() < sizeof(Record) + wanted) look();
    if (free_bytes() == 0) {
      ring_.state->wants_room.store(1);
      look();
    }
    const std::size_t in_one_piece = std::min(free_bytes(), ring_.from(written_).size());
    return in_one_piece > 0 ? static_cast<std::ptrdiff_t>(in_one_piece - sizeof(Record)) : -1;
  }
  /// Whether the reader has answered since `room` found the ring full. An answer can come after its room has been used
  /// up, and `room` must then ask again.
  [[nodiscard]] bool was_answered() const { return ring_.state->wants_room.load() == 0; }

  void write(Record record, const std::byte* body) {
    const std::uint64_t position = std::exchange(written_, written_ + record.length());
    clear_heads(line_bytes);
    std::copy_n(body, record.bytes, ring_.from(position).data() + sizeof record);
    ring_.head_at(position).store(std::bit_cast<std::uint64_t>(record));
    // Done now, it is not in the way of the next small record.
    clear_heads(std::min(4 * line_bytes, free_bytes() + line_bytes));
  }

  /// It needs no room, since the next head is always the writer's.
  void expel_reader() const {
    ring_.head_at(written_).store(std::bit_cast<std::uint64_t>(Record{Record::Kind::expulsion}));
  }

 private:
  /// But for the line of the next head.
  [[nodiscard]] std::size_t free_bytes() const { return ring_.bytes.size() - line_bytes - (written_ - read_); }
  void look() {
    const std::uint64_t read = ring_.state->read.load();
    if (written_ - read > written_ - read_ || read % line_bytes != 0) throw Corrupt();
    read_ = read;
  }
  /// Of the lines within `ahead` of the last record's end.
  void clear_heads(std::size_t ahead) {
    for (cleared_ = std::max(cleared_, written_); cleared_ < written_ + ahead; cleared_ += line_bytes)
      ring_.head_at(cleared_).store(0, std::memory_order_relaxed);
  }

  Ring ring_;
  std::uint64_t written_ = 0;
  std::uint64_t cleared_ = 0;
  std::uint64_t read_ = 0;
};

class RingReader {
 public:
  explicit RingReader(Ring ring = {}) : ring_(ring) {}

  [[nodiscard]] bool empty() const {
    __builtin_prefetch(ring_.from(read_ + line_bytes).data());
    return closed_ || ring_.head_at(read_).load() == 0;
  }
  /// After an expulsion, behind which no head is cleared.
  void close() { closed_ = true; }

  /// The next record, and its body, which stays until `release`. The ring must not be empty.
  std::pair<Record, std::span<const std::byte>> next() {
    const auto record = std::bit_cast<Record>(ring_.head_at(read_).load());
    const std::span<const std::byte> rest = ring_.from(read_);
    if (record.length() > rest.size()) throw Corrupt();
    read_ += record.length();
    return {record, rest.subspan(sizeof record, record.bytes)};
  }

  /// Frees what has been read, once that is a quarter of the ring. Returns whether the writer waits to hear of that: it
  /// asks and then looks, and this end frees and then looks, all sequentially consistent, so one sees the other.
  [[nodiscard]] bool release() {
    if (read_ - released_ < ring_.bytes.size() / 4) return false;
    released_ = read_;
    ring_.state->read.store(read_);
    return ring_.state->wants_room.load() != 0 && ring_.state->wants_room.exchange(0) != 0;
  }

 private:
  Ring ring_;
  std::uint64_t read_ = 0;
  std::uint64_t released_ = 0;
  bool closed_ = false;
};

}  // namespace towline::shm
