#include "region.hpp"

#include <algorithm>
#include <span>

namespace towline::pytorch {
namespace {

using Dimension = Region::Dimension;

std::int64_t reach_of(const Dimension& dimension) { return dimension.stride_bytes * dimension.last_index; }

/// The same offsets in fewer dimensions, by rising stride. One that leaves no gap beside the last is joined to it.
Region::Dimensions merged(Region::Dimensions dimensions) {
  std::ranges::sort(dimensions, {}, &Dimension::stride_bytes);
  Region::Dimensions fewer{{1, 0}};
  for (const Dimension& next : dimensions) {
    Dimension& last = fewer.back();
    const std::int64_t ratio = next.stride_bytes / last.stride_bytes;
    if (next.stride_bytes % last.stride_bytes == 0 && ratio <= last.last_index + 1) {
      last.last_index += ratio * next.last_index;
    } else {
      fewer.push_back(next);
    }
  }
  return fewer;
}

/// Whether some choice of indices gives `offset`, which is from 0 to `reach`, the greatest that any gives.
bool reaches(std::span<const Dimension> dimensions, std::int64_t offset, std::int64_t reach) {
  if (dimensions.empty()) return true;
  const Dimension& outer = dimensions.back();
  const std::int64_t inner_reach = reach - reach_of(outer);
  for (std::int64_t index = std::min(outer.last_index, offset / outer.stride_bytes); index >= 0; --index) {
    const std::int64_t rest = offset - index * outer.stride_bytes;
    if (rest > inner_reach) return false;
    if (reaches(dimensions.first(dimensions.size() - 1), rest, inner_reach)) return true;
  }
  return false;
}

}  // namespace

Region::Region(const at::Tensor& dense)
    : begin_(reinterpret_cast<std::uintptr_t>(dense.const_data_ptr())), end_(begin_) {
  if (dense.numel() == 0) return;
  if (dense.is_contiguous()) {
    dimensions_.push_back({1, static_cast<std::int64_t>(dense.nbytes()) - 1});
  } else {
    dimensions_.push_back({1, dense.element_size() - 1});
    for (std::int64_t axis = 0; axis < dense.dim(); ++axis) {
      if (dense.size(axis) > 1)
        dimensions_.push_back({dense.stride(axis) * dense.element_size(), dense.size(axis) - 1});
    }
    dimensions_ = merged(dimensions_);
  }
  end_ = begin_ + 1;
  for (const Dimension& dimension : dimensions_) end_ += reach_of(dimension);
}

Region Region::of_handle(const at::Tensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
  return {address, address + 1};
}

// A region is symmetric, so the other's bytes may as well be counted back from its last. They share a byte if an offset
// in this one and an offset in the other add up to the distance from this one's first byte to the other's last.
bool Region::overlaps(const Region& other) const {
  if (std::max(begin_, other.begin_) >= std::min(end_, other.end_)) return false;
  Dimensions both = dimensions_;
  both.append(other.dimensions_);
  const auto distance = static_cast<std::int64_t>(other.end_ - 1 - begin_);
  const auto reach = static_cast<std::int64_t>(end_ - 1 - begin_ + other.end_ - 1 - other.begin_);
  return reaches(merged(both), distance, reach);
}

}  // namespace towline::pytorch
