#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "progress/transport/transport.hpp"

// After its hello, a connection carries frames: a header, and then that many bytes.
namespace towline::tcp {

enum class FrameKind : std::int32_t {
  chunk = 0,  ///< Or more, as a chunk has its tag here.
  packet = -1,
  welcome = -2,    ///< The listener's first frame.
  expulsion = -3,  ///< In place of the welcome, to a rank that is lost.
  failure = -4,    ///< The world cannot be joined.
  overdue = -5,    ///< A rank's time for joining is up.
};

struct FrameHeader {
  std::uint32_t bytes = 0;
  FrameKind kind = FrameKind::packet;
};

/// Cuts what a socket gives into frames. A chunk goes straight to its place, and any other frame through a buffer.
class FrameReader {
 public:
  struct Frame {
    enum class Stage : std::uint8_t { whole, chunk_begins, chunk_ends, malformed };

    Stage stage = Stage::whole;
    FrameHeader header{};
    std::span<const std::byte>
        body{};  ///< Of a whole frame. It is aligned to 8 bytes, and lasts until the next `fill`.
  };
  struct Filled {
    bool any = false;
    bool may_have_more = false;
    std::optional<int> end{};  ///< The connection has ended: with this `errno`, or 0.
  };

  explicit FrameReader(std::size_t longest_body) : longest_body_(longest_body) {}

  /// Reads once. Call `next` until it gives nothing, before and after.
  Filled fill(int socket);
  /// After `chunk_begins`, call `land_in` before anything else.
  std::optional<Frame> next();
  void land_in(std::byte* place);
  /// Forgets all, and frees the buffer.
  void reset() { *this = FrameReader(longest_body_); }

 private:
  [[nodiscard]] std::size_t buffered() const { return end_ - begin_; }

  std::size_t longest_body_;
  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<FrameHeader> chunk_;  ///< The one that is landing.
  std::span<std::byte> landing_;      ///< What is left of its place.
};

/// The frames that wait for room in a socket.
class FrameWriter {
 public:
  /// The body is borrowed until the frame has left. Unless it is a chunk, its size is a multiple of 8.
  void push(FrameKind kind, std::span<const std::byte> body, Completion* completion = nullptr);
  /// Writes what the socket takes, and adds the frames that have left to `done`. An error shows when it is next read.
  void flush(int socket, std::vector<Completion*>& done);
  void drop_all(std::vector<Completion*>& done);
  [[nodiscard]] bool empty() const { return queue_.empty(); }

 private:
  struct Outgoing {
    FrameHeader header;
    const std::byte* body = nullptr;
    Completion* completion = nullptr;
  };

  void retire_first(std::vector<Completion*>& done);

  std::list<Outgoing> queue_;
  std::list<Outgoing> spare_;  ///< So that a steady flow allocates nothing.
  std::size_t sent_ = 0;       ///< Of the first frame.
};

}  // namespace towline::tcp
