#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <towline/detail/export.hpp>

namespace towline {

enum class Errc : std::uint8_t {
  invalid_argument,  ///< The call or a setting is wrong in itself.
  truncated,         ///< A message is larger than the buffer that receives it.
  mismatch,          ///< Ranks disagree about a collective, a message's element type or a setting.
  timeout,
  cancelled,
  peer_left,  ///< The operation needs a rank that has shut down.
  shutdown,   ///< This rank's runtime has shut down.
  limit,      ///< One of the documented limits was passed.
  launch,     ///< The job was started in a way that cannot work.
  mpi,
  cuda,
  aborted,    ///< A rank called `Comm::abort` on the channel, or an exception unwound past the future.
  closed,     ///< This rank, or one that the operation needs, called `Comm::close` on the channel.
  peer_lost,  ///< The operation needs a rank that is lost, or this rank is. See `Config::lost_after`.
};

/// The enumerator's own spelling.
TOWLINE_API std::string_view to_string(Errc code) noexcept;

/// The only exception that Towline raises. A bad argument throws at the call; everything later arrives through the
/// future.
class TOWLINE_API Error : public std::runtime_error {
 public:
  Error(Errc code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Errc code() const noexcept { return code_; }

 private:
  Errc code_;
};

}  // namespace towline
