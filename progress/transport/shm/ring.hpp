#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

// A ring of records with one writer and one reader, over any byte range. Each end keeps its own position, and checks
// whatever it reads of the other's.
namespace towline::shm {

/// A record starts a cache line, so the two ends never work on the same one.
inline constexpr std::size_t line_bytes = 64;

/// Thrown when the other end has written what no ring can hold.
struct Corrupt {};

struct Record {
  static constexpr std::int32_t packet = -1, part_of_packet = -2;

  [[nodiscard]] std::size_t body_bytes() const { return what < 0 ? bytes : 0; }
  [[nodiscard]] std::size_t length() const {
    return (sizeof(Record) + body_bytes() + line_bytes - 1) / line_bytes * line_bytes;
  }

  std::int32_t what;  ///< One of the above, whose bytes follow; or the slot that now holds them.
  std::uint32_t bytes;
};

/// Positions count bytes, and never wrap. CPUs fetch cache lines in pairs, so each end has two to itself.
struct RingState {
  alignas(2 * line_bytes) std::atomic<std::uint64_t> written;  ///< Publishes the records, and the slots that they name.
  std::atomic<std::uint32_t> expelled;  ///< The writer takes the reader to be lost. It publishes nothing.
  alignas(2 * line_bytes) std::atomic<std::uint64_t> read;  ///< Publishes that the reader is done with them.
  std::atomic<std::uint32_t> wants_room;                    ///< Publishes nothing.
};

struct Ring {
  RingState* state = nullptr;
  std::span<std::byte> bytes{};  ///< Their number is a power of two.

  [[nodiscard]] std::size_t offset_of(std::uint64_t position) const { return position & (bytes.size() - 1); }
  void check(std::uint64_t read, std::uint64_t written) const {
    if (written - read > bytes.size() || (written - read) % line_bytes != 0) throw Corrupt();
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
    const std::size_t in_one_piece = std::min(free_bytes(), ring_.bytes.size() - ring_.offset_of(written_));
    return in_one_piece > 0 ? static_cast<std::ptrdiff_t>(in_one_piece - sizeof(Record)) : -1;
  }

  void write(Record record, const std::byte* body) {
    std::byte* to = &ring_.bytes[ring_.offset_of(written_)];
    std::memcpy(to, &record, sizeof record);
    std::copy_n(body, record.body_bytes(), to + sizeof record);
    ring_.state->written.store(written_ += record.length(), std::memory_order_release);
  }

  void expel_reader() const { ring_.state->expelled.store(1); }

 private:
  [[nodiscard]] std::size_t free_bytes() const { return ring_.bytes.size() - (written_ - read_); }
  void look() {
    const std::uint64_t read = ring_.state->read.load();
    ring_.check(read, written_);
    read_ = read;
  }

  Ring ring_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
};

class RingReader {
 public:
  explicit RingReader(Ring ring = {}) : ring_(ring) {}

  /// Takes in what has been written until now.
  void look() {
    __builtin_prefetch(&ring_.bytes[ring_.offset_of(read_)]);
    const std::uint64_t written = ring_.state->written.load(std::memory_order_acquire);
    ring_.check(read_, written);
    written_ = written;
  }
  [[nodiscard]] bool empty() const { return read_ == written_; }
  [[nodiscard]] bool expelled() const { return ring_.state->expelled.load(std::memory_order_relaxed) != 0; }

  /// The next record, and its body, which stays until `release`.
  std::pair<Record, std::span<const std::byte>> next() {
    const std::span<const std::byte> rest = ring_.bytes.subspan(ring_.offset_of(read_));
    Record record{};
    std::memcpy(&record, rest.data(), sizeof record);
    if (record.what < Record::part_of_packet ||
        record.length() > std::min<std::uint64_t>(rest.size(), written_ - read_))
      throw Corrupt();
    read_ += record.length();
    return {record, rest.subspan(sizeof record, record.body_bytes())};
  }

  /// Frees what has been read. Returns whether the writer waits to hear of that: it asks and then looks, and this end
  /// frees and then looks, all sequentially consistent, so one of the two sees the other.
  [[nodiscard]] bool release() const {
    ring_.state->read.store(read_);
    return ring_.state->wants_room.load() != 0 && ring_.state->wants_room.exchange(0) != 0;
  }

 private:
  Ring ring_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
};

}  // namespace towline::shm
