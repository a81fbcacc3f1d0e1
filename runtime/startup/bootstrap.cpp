#include "runtime/startup/bootstrap.hpp"

#include <array>

#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {

void compare_settings(Bootstrap& bootstrap, const Config& config) {
  static constexpr std::array names{"the protocol version",           "TOWLINE_EAGER_BYTES",
                                    "TOWLINE_CREDIT_BYTES",           "TOWLINE_CHUNK_BYTES",
                                    "TOWLINE_SMALL_COLLECTIVE_BYTES", "TOWLINE_NODE_AWARE"};
  // The length must be the same in every version, or versions could not be compared. Hence the room to spare.
  using Values = std::array<std::uint64_t, 16>;
  const Values mine{protocol_version,
                    config.eager_bytes,
                    config.credit_bytes,
                    config.chunk_bytes,
                    config.small_collective_bytes,
                    config.node_aware ? 1U : 0U};
  const std::vector<Values> all = bootstrap.from_every_rank(mine);

  for (std::size_t i = 0; i < names.size(); ++i) {
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      if (all[rank][i] == all[0][i]) continue;
      throw Error(Errc::mismatch, fmt::format("ranks disagree about {}: it is {} on rank 0, but {} on rank {}",
                                              names[i], all[0][i], all[rank][i], rank));
    }
  }
}

}  // namespace towline
