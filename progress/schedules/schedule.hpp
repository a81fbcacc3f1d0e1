#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <vector>

#include "progress/kernels/reduce.hpp"
#include "progress/schedules/placement.hpp"
#include "progress/wire/signature.hpp"

namespace towline {

/// Operations that work in place have only `out`. Scratch is host memory that lasts as long as the collective.
/// So is `wide`, in which 16-bit floats add up as `float`.
enum class Area : std::uint8_t { in, out, scratch, wide };

struct Place {
  Area area = Area::out;
  std::size_t offset = 0;  ///< In elements, like every count here.

  bool operator==(const Place&) const = default;
  Place operator+(std::size_t count) const { return {area, offset + count}; }
};

struct Step {
  enum class Action : std::uint8_t {
    send,     ///< `from` goes to the peer.
    receive,  ///< The peer's message goes to `to`.
    reduce,   ///< `from` op the peer's message goes to `to`.
    copy,     ///< `from` goes to `to`.
    fill,     ///< The identity of the op goes to `to`: if that is device memory, by way of `from`.
  };

  [[nodiscard]] bool is_local() const { return action >= Action::copy; }

  Action action;
  int peer = 0;
  std::size_t count = 0;
  Place from{};
  Place to{};
  Shares shares{};
  bool forwarded = false;  ///< The next round sends just what this step has received or reduced.
  std::size_t round = 0;   ///< The numbers of a rank's rounds have gaps.
};

/// One rank's part in a collective. The steps of a round run together, and the next round starts when all are done.
/// Between two ranks, the nth send meets the nth receive or reduce.
struct Schedule {
  std::pmr::vector<Step> steps;
  std::size_t scratch_count = 0;
  std::size_t wide_count = 0;
};

/// All that a schedule depends on.
struct Shape {
  Kind kind = Kind::barrier;
  int rank = 0;
  int size = 1;
  int root = 0;           ///< 0 for a call that has none.
  std::size_t count = 0;  ///< Per rank where a buffer is divided evenly. For the `_v` forms, of the undivided buffer.
  std::span<const std::size_t> in_counts{};
  std::span<const std::size_t> out_counts{};
  std::size_t small_count = 0;  ///< `Config::small_collective_bytes` in elements.
  std::size_t chunk_count = 1;  ///< `Config::chunk_bytes` in elements.
  /// How much a rank can keep in its cache between rounds, or 0 if short rounds do not pay. Results are the same.
  std::size_t cached_count = 0;
  const Placement* placement = nullptr;  ///< Null unless `Config::node_aware`.
  /// Whether the call adds or multiplies 16-bit floats. Results for several ranks, but not for all, are then `float`.
  bool short_floats = false;
  bool out_of_place = false;  ///< A kind that works in place has its data in `in`. Its messages are the same.
};

/// A pure function of its shape. In every schedule each rank hears from every other, directly or not, before it ends;
/// empty messages fill the gaps. Since all messages carry signatures, nobody succeeds unless everybody agrees.
Schedule plan(const Shape& shape, std::pmr::memory_resource* memory = std::pmr::get_default_resource());

}  // namespace towline
