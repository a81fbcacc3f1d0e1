#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "operation.hpp"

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

/// A contiguous tensor's memory. An undefined tensor gives an empty buffer. It is const to the library where it is an
/// input, so a copy-on-write tensor is materialized only by `Staging::write` and `Staging::update`.
template <class T>
Buffer<T> buffer(const at::Tensor& dense, T /*element*/) {
  if (!dense.defined()) return {};
  return {static_cast<T*>(const_cast<void*>(dense.const_data_ptr())), dense.nbytes() / sizeof(T)};
}

/// A torch reduction in the library's terms.
struct Reduction {
  Reduction(const c10d::ReduceOp& reduce_op, const at::Tensor& tensor);

  Op op = Op::sum;
  at::ScalarType dtype;  ///< What the ranks compute in.
  at::Tensor factor;     ///< For PREMUL_SUM.
};

/// Turns one call's tensors into the contiguous memory that the library takes, and builds the call's `Plan`. A
/// contiguous tensor is used as it is; any other goes through a copy.
class Staging {
 public:
  /// `call` names it in errors. `timeout` is nothing for the library's default.
  Staging(std::string_view call, Timeout timeout) : call_(call), timeout_(timeout) {}

  /// The tensor of a list that must have exactly one.
  [[nodiscard]] const at::Tensor& only(const std::vector<at::Tensor>& tensors) const;
  /// Checks that the tensor can go along with the call's others.
  void admit(const at::Tensor& tensor);
  void require_same_dtype(const at::Tensor& one, const at::Tensor& other) const;

  at::Tensor read(const at::Tensor& tensor);
  at::Tensor write(const at::Tensor& tensor) { return write(tensor, tensor.scalar_type()); }
  at::Tensor write(const at::Tensor& tensor, at::ScalarType dtype);
  /// The tensor as a reduction's input.
  at::Tensor read(const at::Tensor& tensor, const Reduction& reduction);
  /// The tensor as a reduction's input and output.
  at::Tensor update(const at::Tensor& tensor, const Reduction& reduction);
  /// The tensors end to end.
  at::Tensor read_all(const std::vector<at::Tensor>& tensors);
  /// Memory that is dealt out to the tensors afterwards.
  at::Tensor write_all(const std::vector<at::Tensor>& tensors);

  /// Calls `submit(element, options)`, and makes the future that it returns a part of the plan.
  template <class F>
  void submit(const at::Tensor& dense, F submit) {
    const Options chosen = options(dense.scalar_type());
    plan.parts.push_back(
        with_element(dense.scalar_type(), [&](auto element) -> Future<void> { return submit(element, chosen); }));
  }

  /// It orders the operation after the caller's current stream, which by now holds our copies too.
  [[nodiscard]] Options options(at::ScalarType dtype = at::kByte) const;

  Plan plan;

 private:
  at::Tensor allocate(at::IntArrayRef sizes, const at::Tensor& like, at::ScalarType dtype);
  at::Tensor allocate_for(const std::vector<at::Tensor>& tensors);
  void admit_dense(const at::Tensor& tensor);
  void admit_output(const at::Tensor& tensor);

  std::string_view call_;
  Timeout timeout_;
  std::optional<c10::Device> device_;
};

}  // namespace towline::pytorch
