#include <array>

#include <towline/error.hpp>

namespace towline {

std::string_view to_string(Errc code) noexcept {
  static constexpr std::array names{"invalid_argument", "truncated", "mismatch", "timeout", "cancelled", "peer_left",
                                    "shutdown",         "limit",     "launch",   "mpi",     "cuda",      "aborted",
                                    "closed",           "peer_lost"};
  const auto index = static_cast<std::size_t>(code);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace towline
