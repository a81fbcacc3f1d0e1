#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "arguments.hpp"
#include "dtypes.hpp"
#include "gate.hpp"
#include "operation.hpp"

namespace towline::pytorch {

/// Turns one call's tensors into the contiguous memory that the library takes, and builds the call's `Plan`. A
/// contiguous tensor is used as it is; any other goes through a copy.
///
/// The memory that it returns is filled only by the next `submit`, or later still, once the group's earlier operations
/// on the tensors have settled. So the caller must leave it to the library.
class Staging {
 public:
  Staging(Hazards& hazards, bool collective, Timeout timeout)
      : hazards_(hazards), collective_(collective), timeout_(timeout) {}

  /// Checks that the tensor is on the same device as the call's others.
  void admit(const at::Tensor& tensor);

  at::Tensor read(const at::Tensor& tensor);
  at::Tensor write(const at::Tensor& tensor) { return write(tensor, tensor.scalar_type()); }
  at::Tensor write(const at::Tensor& tensor, at::ScalarType dtype);
  /// Goes through a copy even if it is contiguous.
  at::Tensor write_copy(const at::Tensor& tensor, at::ScalarType dtype);
  /// The tensor as a reduction's input.
  at::Tensor read(const at::Tensor& tensor, const Reduction& reduction);
  /// The tensor as a reduction's input and output.
  at::Tensor update(const at::Tensor& tensor, const Reduction& reduction);
  /// Memory that holds `input` for a reduction in place, whose result goes to `output`.
  at::Tensor update(const at::Tensor& output, const at::Tensor& input, const Reduction& reduction);
  /// The tensors end to end.
  at::Tensor read_all(const Tensors& tensors);
  /// Memory that is dealt out to the tensors afterwards.
  at::Tensor write_all(const Tensors& tensors);
  /// `pack` reads the sparse tensor, and a finish will give it new entries.
  void update_sparse(const at::Tensor& tensor, Gate::Step pack);

  /// Calls `submit(element, options)`, and makes the future that it returns a part of the plan.
  template <class F>
  void submit(const at::Tensor& dense, F submit) {
    submit_part(dense.scalar_type(), [&](const Options& chosen) {
      return with_element(dense.scalar_type(), [&](auto element) -> Future<void> { return submit(element, chosen); });
    });
  }
  /// The same for `submit(options)`. Returns the future.
  Future<void> submit_part(at::ScalarType dtype, c10::function_ref<Future<void>(const Options&)> submit);
  /// Runs `step` after the copies of what has been submitted, and so perhaps now.
  void after_copies(Gate::Step step);
  /// Ends the call, whether or not it has failed.
  [[nodiscard]] Plan finish();

  /// It orders the operation after the caller's current stream, which by now holds our copies too, or after their gate.
  [[nodiscard]] Options options(at::ScalarType dtype = at::kByte) const;

  Plan plan;

 private:
  at::Tensor allocate(at::IntArrayRef sizes, const at::Tensor& like, at::ScalarType dtype);
  at::Tensor allocate_for(const Tensors& tensors);
  void admit_dense(const at::Tensor& tensor);
  void admit_input(const at::Tensor& tensor, bool staged);
  void admit_output(const at::Tensor& tensor, bool staged);
  void note(Access access);
  /// Has `dense` filled from `tensor`, which it may be, and scaled by `factor` if that is defined.
  void fill(const at::Tensor& dense, const at::Tensor& tensor, const at::Tensor& factor = {});
  /// The earlier operations that still use what these accesses need.
  Hazards::Operations blockers(std::span<const Access> accesses);
  /// Makes the copies that are due, or else returns the gate that will.
  std::unique_ptr<Gate> copy_or_defer();

  Hazards& hazards_;
  bool collective_;
  Timeout timeout_;
  std::optional<c10::Device> device_;
  std::size_t checked_accesses_ = 0;  ///< Those of the plan that an earlier `submit` has seen to.
  std::vector<Gate::Step> copies_;    ///< Due at the next `submit`.
  std::vector<std::unique_ptr<Gate>> gates_;
  Future<void> opened_;  ///< Of the last gate, which every later part follows. Empty if there is none.
};

}  // namespace towline::pytorch
