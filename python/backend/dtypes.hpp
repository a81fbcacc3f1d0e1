#pragma once

// torch's element types and reductions in the library's terms.

#include <cstddef>
#include <cstdint>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <towline/comm.hpp>

namespace towline::pytorch {

/// Calls `function` with a value of the library's type for `dtype`: the component of a complex type, and bytes for a
/// type that the library does not know.
template <class F>
auto with_element(at::ScalarType dtype, F function) {
  switch (c10::toRealValueType(dtype)) {
    case at::kBool: return function(bool{});
    case at::kChar: return function(std::int8_t{});
    case at::kByte: return function(std::uint8_t{});
    case at::kShort: return function(std::int16_t{});
    case at::kUInt16: return function(std::uint16_t{});
    case at::kInt: return function(std::int32_t{});
    case at::kUInt32: return function(std::uint32_t{});
    case at::kLong: return function(std::int64_t{});
    case at::kUInt64: return function(std::uint64_t{});
    case at::kHalf: return function(float16{});
    case at::kBFloat16: return function(bfloat16{});
    case at::kFloat: return function(float{});
    case at::kDouble: return function(double{});
    default: return function(std::byte{});
  }
}

bool moves_as_bytes(at::ScalarType dtype);

/// How many of the library's elements make one of the tensor's.
std::int64_t width_of(const at::Tensor& tensor);

/// A contiguous tensor's memory. An undefined tensor gives an empty buffer. It is const to the library where it is an
/// input, so a copy-on-write tensor is materialized only by `Staging::write` and `Staging::update`.
template <class T>
Buffer<T> buffer(const at::Tensor& dense, T /*element*/) {
  if (!dense.defined()) return {};
  return {static_cast<T*>(const_cast<void*>(dense.const_data_ptr())), dense.nbytes() / sizeof(T)};
}

struct Reduction {
  Reduction(const c10d::ReduceOp& reduce_op, const at::Tensor& tensor);

  Op op = Op::sum;
  at::ScalarType dtype;  ///< What the ranks compute in.
  at::Tensor factor;     ///< For PREMUL_SUM.
};

}  // namespace towline::pytorch
