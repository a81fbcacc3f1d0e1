#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace towline::pytorch {

/// The bytes that a tensor's elements occupy, without the gaps between them. Host and CUDA memory share one space of
/// addresses, so the device does not matter.
class Region {
 public:
  explicit Region(const at::Tensor& dense);
  /// Stands for the tensor object, whatever memory it refers to.
  static Region of_handle(const at::Tensor& tensor);

  [[nodiscard]] std::uintptr_t begin() const { return begin_; }
  [[nodiscard]] std::uintptr_t end() const { return end_; }
  [[nodiscard]] bool empty() const { return begin_ == end_; }
  /// Whether they have a byte in common. Two columns of one matrix do not.
  [[nodiscard]] bool overlaps(const Region& other) const;
  bool operator==(const Region&) const = default;

  /// It adds `stride_bytes` to an address from 0 to `last_index` times.
  struct Dimension {
    std::int64_t stride_bytes;
    std::int64_t last_index;
    bool operator==(const Dimension&) const = default;
  };
  using Dimensions = c10::SmallVector<Dimension, 2>;

 private:
  Region(std::uintptr_t begin, std::uintptr_t end) : begin_(begin), end_(end) {}

  std::uintptr_t begin_;
  std::uintptr_t end_;
  Dimensions dimensions_;  ///< By rising stride. The first is over bytes.
};

}  // namespace towline::pytorch
