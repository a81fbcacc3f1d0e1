#include "hazards.hpp"

#include <algorithm>
#include <bit>

namespace towline::pytorch {

Hazards::Key Hazards::key_of(const Access& access) {
  const Region& region = access.region;
  return {static_cast<int>(std::bit_width(region.end() - region.begin())), region.begin(), &access};
}

void Hazards::add(std::span<const Access> accesses, const std::shared_ptr<Operation>& operation, bool collective) {
  if (accesses.empty()) return;
  const std::lock_guard lock(mutex_);
  // A collective that writes a region waits for all that used it, so later calls need to wait for it alone. That keeps
  // the cost of a long chain linear.
  for (const Access& access : accesses) {
    if (!collective || !access.writes) continue;
    forget_same_region(direct_, access);
    forget_same_region(staged_, access);
  }
  for (const Access& access : accesses) index_of(access).emplace(key_of(access), Entry{operation, collective});
  any_staged_ = !staged_.empty();
}

void Hazards::forget_same_region(Index& index, const Access& access) {
  const auto [bits, begin, unused] = key_of(access);
  const auto end = index.lower_bound({bits, begin + 1, nullptr});
  for (auto next = index.lower_bound({bits, begin, nullptr}); next != end;) {
    const bool same = std::get<const Access*>(next->first)->region == access.region;
    next = same ? index.erase(next) : std::next(next);
  }
}

void Hazards::remove(std::span<const Access> accesses) {
  if (accesses.empty()) return;
  const std::lock_guard lock(mutex_);
  for (const Access& access : accesses) index_of(access).erase(key_of(access));
  any_staged_ = !staged_.empty();
}

Hazards::Operations Hazards::conflicts(std::span<const Access> accesses, bool collective) {
  Operations found;
  if (!any_staged() && std::ranges::none_of(accesses, &Access::staged)) return found;
  {
    const std::lock_guard lock(mutex_);
    for (const Access& access : accesses) {
      search(staged_, access, collective, found);
      if (access.staged) search(direct_, access, collective, found);
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  std::erase(found, nullptr);
  return found;
}

void Hazards::search(const Index& index, const Access& access, bool collective, Operations& found) {
  const Region& region = access.region;
  for (auto first = index.begin(); first != index.end();) {
    const int bits = std::get<int>(first->first);
    const std::uintptr_t earliest = region.begin() - std::min(region.begin(), std::uintptr_t{1} << bits);
    const auto end = index.lower_bound({bits, region.end(), nullptr});
    for (auto next = index.lower_bound({bits, earliest, nullptr}); next != end; ++next) {
      const Access& earlier = *std::get<const Access*>(next->first);
      const bool ordered = (collective || next->second.collective) && (access.writes || earlier.writes);
      if (ordered && region.overlaps(earlier.region)) found.push_back(next->second.operation.lock());
    }
    first = index.lower_bound({bits + 1, 0, nullptr});
  }
}

}  // namespace towline::pytorch
