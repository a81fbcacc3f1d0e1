#include "progress/transport/tcp/frames.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace towline::tcp {

FrameReader::Filled FrameReader::fill(int socket) {
  buffer_.resize(2 * (sizeof(FrameHeader) + longest_body_));
  std::memmove(buffer_.data(), buffer_.data() + begin_, buffered());
  end_ -= std::exchange(begin_, 0);

  std::array<iovec, 2> parts{{{landing_.data(), landing_.size()}, {buffer_.data() + end_, buffer_.size() - end_}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  const ssize_t result =
      landing_.empty() ? recv(socket, parts[1].iov_base, parts[1].iov_len, 0) : recvmsg(socket, &message, 0);
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (result <= 0) return {.end = result < 0 ? errno : 0};

  const auto bytes = static_cast<std::size_t>(result);
  const std::size_t landed = std::min(bytes, landing_.size());
  landing_ = landing_.subspan(landed);
  end_ += bytes - landed;
  return {.any = true, .may_have_more = end_ == buffer_.size()};
}

std::optional<FrameReader::Frame> FrameReader::next() {
  using enum Frame::Stage;
  if (chunk_) {
    if (!landing_.empty()) return std::nullopt;
    const FrameHeader header = *chunk_;
    chunk_.reset();
    return Frame{chunk_ends, header};
  }
  if (buffered() < sizeof(FrameHeader)) return std::nullopt;
  FrameHeader header;
  std::memcpy(&header, &buffer_[begin_], sizeof header);
  if (header.kind >= FrameKind::chunk) {
    begin_ += sizeof header;
    chunk_ = header;
    return Frame{chunk_begins, header};
  }
  if (header.bytes > longest_body_ || header.bytes % 8 != 0 || (header.bytes > 0 && begin_ % 8 != 0))
    return Frame{malformed, header};
  if (buffered() < sizeof header + header.bytes) return std::nullopt;
  const std::span<const std::byte> body = std::span(buffer_).subspan(begin_ + sizeof header, header.bytes);
  begin_ += sizeof header + header.bytes;
  return Frame{whole, header, body};
}

void FrameReader::land_in(std::byte* place) {
  const std::size_t bytes = chunk_.value_or(FrameHeader()).bytes;
  const std::size_t at_hand = std::min(bytes, buffered());
  std::copy_n(buffer_.data() + begin_, at_hand, place);
  begin_ += at_hand;
  landing_ = {place + at_hand, bytes - at_hand};
}

void FrameWriter::push(FrameKind kind, std::span<const std::byte> body, Completion* completion) {
  if (spare_.empty()) spare_.emplace_back();
  queue_.splice(queue_.end(), spare_, spare_.begin());
  queue_.back() = {{static_cast<std::uint32_t>(body.size()), kind}, body.data(), completion};
}

void FrameWriter::flush(int socket, std::vector<Completion*>& done) {
  std::array<iovec, 64> parts;
  msghdr message{};
  message.msg_iov = parts.data();
  std::size_t skipped = sent_;
  const auto add = [&](const void* start, std::size_t bytes) {
    const std::size_t left_out = std::min(bytes, skipped);
    skipped -= left_out;
    if (left_out == bytes) return;
    parts.at(message.msg_iovlen++) = {static_cast<std::byte*>(const_cast<void*>(start)) + left_out, bytes - left_out};
  };
  for (const Outgoing& frame : queue_) {
    if (message.msg_iovlen + 2 > parts.size()) break;
    add(&frame.header, sizeof frame.header);
    add(frame.body, frame.header.bytes);
  }
  if (message.msg_iovlen == 0) return;
  const ssize_t bytes = sendmsg(socket, &message, MSG_NOSIGNAL);
  if (bytes < 0) return;
  sent_ += bytes;
  while (!queue_.empty() && sent_ >= sizeof(FrameHeader) + queue_.front().header.bytes) {
    sent_ -= sizeof(FrameHeader) + queue_.front().header.bytes;
    retire_first(done);
  }
}

void FrameWriter::drop_all(std::vector<Completion*>& done) {
  while (!queue_.empty()) retire_first(done);
  sent_ = 0;
}

void FrameWriter::retire_first(std::vector<Completion*>& done) {
  if (queue_.front().completion != nullptr) done.push_back(queue_.front().completion);
  spare_.splice(spare_.begin(), queue_, queue_.begin());
}

}  // namespace towline::tcp
