#pragma once

#include <optional>

#include <ATen/core/Tensor.h>

#include "arguments.hpp"
#include "dtypes.hpp"
#include "operation.hpp"

namespace towline::pytorch {

/// Turns one call's tensors into the contiguous memory that the library takes, and builds the call's `Plan`. A
/// contiguous tensor is used as it is; any other goes through a copy.
class Staging {
 public:
  explicit Staging(Timeout timeout) : timeout_(timeout) {}

  /// Checks that the tensor is on the same device as the call's others.
  void admit(const at::Tensor& tensor);

  at::Tensor read(const at::Tensor& tensor);
  at::Tensor write(const at::Tensor& tensor) { return write(tensor, tensor.scalar_type()); }
  at::Tensor write(const at::Tensor& tensor, at::ScalarType dtype);
  /// The tensor as a reduction's input.
  at::Tensor read(const at::Tensor& tensor, const Reduction& reduction);
  /// The tensor as a reduction's input and output.
  at::Tensor update(const at::Tensor& tensor, const Reduction& reduction);
  /// The tensors end to end.
  at::Tensor read_all(const Tensors& tensors);
  /// Memory that is dealt out to the tensors afterwards.
  at::Tensor write_all(const Tensors& tensors);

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
  at::Tensor allocate_for(const Tensors& tensors);
  void admit_dense(const at::Tensor& tensor);
  void admit_output(const at::Tensor& tensor);

  Timeout timeout_;
  std::optional<c10::Device> device_;
};

}  // namespace towline::pytorch
