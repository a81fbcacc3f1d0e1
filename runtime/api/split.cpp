#include <algorithm>

#include "progress/base/text.hpp"
#include "runtime/startup/core.hpp"

namespace towline {
namespace {

struct Placing {
  std::int32_t color;
  std::int32_t key;
  std::uint64_t earlier_splits;  ///< The first rank's count names the new channels, so that each split has its own.
};

}  // namespace

Future<Comm> Comm::split(int color, int key, const Options& options) const {
  const Placing own{.color = color, .key = key, .earlier_splits = detail::Access::channel(*this).split_calls++};
  return gather_values(Kind::split, own, options).then([parent = *this, color](const std::vector<Placing>& placings) {
    if (color < 0) return Comm();
    std::vector<int> ranks;
    for (int rank = 0; rank < parent.size(); ++rank) {
      if (placings[rank].color == color) ranks.push_back(rank);
    }
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return placings[rank].key; });
    return parent.subgroup(ranks, fmt::format("<split {}, color {}>", placings[0].earlier_splits + 1, color));
  });
}

}  // namespace towline
