#include "staging.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

bool usable_as_is(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// torch has no kernel that copies its sub-byte and `bits` types, so they pass as integers.
void assign(const at::Tensor& to, const at::Tensor& from) {
  const bool as_integers = to.scalar_type() == from.scalar_type() && moves_as_bytes(to.scalar_type());
  if (!as_integers || to.element_size() > 2) return static_cast<void>(to.copy_(from));
  const at::ScalarType integer = to.element_size() == 1 ? at::kByte : at::kShort;
  to.view(integer).copy_(from.view(integer));
}

/// Calls `function(tensor, its slice of flat)` for each tensor.
template <class F>
void for_each_slice(const Tensors& tensors, const at::Tensor& flat, F function) {
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    function(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

}  // namespace

void Staging::admit(const at::Tensor& tensor) {
  const c10::Device device = tensor.device();
  if (!device.is_cpu() && !device.is_cuda()) refuse("a tensor is on ", device, ", and not on a CPU or CUDA device");
  if (device_ && *device_ != device) refuse("there are tensors on both ", *device_, " and ", device);
  device_ = device;
  if (device.is_cuda()) plan.gpu = device;
}

void Staging::admit_dense(const at::Tensor& tensor) {
  admit(tensor);
  require_dense(tensor);
  // Even if it is copied: on a GPU, the copy is only queued.
  plan.held.push_back(tensor);
}

void Staging::admit_output(const at::Tensor& tensor) {
  admit_dense(tensor);
  require_writable(tensor);
  // A copy-on-write tensor gets memory of its own.
  if (usable_as_is(tensor, tensor.scalar_type())) tensor.mutable_data_ptr();
  plan.results.push_back(tensor);
}

at::Tensor Staging::allocate(at::IntArrayRef sizes, const at::Tensor& like, at::ScalarType dtype) {
  return plan.held.emplace_back(at::empty(sizes, like.options().dtype(dtype)));
}

at::Tensor Staging::read(const at::Tensor& tensor) {
  admit_dense(tensor);
  if (usable_as_is(tensor, tensor.scalar_type())) return tensor;
  at::Tensor dense = allocate(tensor.sizes(), tensor, tensor.scalar_type());
  assign(dense, tensor);
  return dense;
}

at::Tensor Staging::read(const at::Tensor& tensor, const Reduction& reduction) {
  if (!reduction.factor.defined() && reduction.dtype == tensor.scalar_type()) return read(tensor);
  admit_dense(tensor);
  at::Tensor dense = allocate(tensor.sizes(), tensor, reduction.dtype);
  assign(dense, tensor);
  if (reduction.factor.defined()) dense.mul_(reduction.factor);
  return dense;
}

at::Tensor Staging::write(const at::Tensor& tensor, at::ScalarType dtype) {
  admit_output(tensor);
  if (usable_as_is(tensor, dtype)) return tensor;
  at::Tensor dense = allocate(tensor.sizes(), tensor, dtype);
  plan.finishes.emplace_back([tensor, dense] { assign(tensor, dense); });
  return dense;
}

at::Tensor Staging::update(const at::Tensor& tensor, const Reduction& reduction) {
  at::Tensor dense = write(tensor, reduction.dtype);
  if (!dense.is_same(tensor)) assign(dense, tensor);
  if (reduction.factor.defined()) dense.mul_(reduction.factor);
  return dense;
}

at::Tensor Staging::allocate_for(const Tensors& tensors) {
  std::int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    admit_dense(tensor);
    require_same_dtype(tensors.front(), tensor);
    count += tensor.numel();
  }
  return allocate({count}, tensors.front(), tensors.front().scalar_type());
}

at::Tensor Staging::read_all(const Tensors& tensors) {
  at::Tensor flat = allocate_for(tensors);
  for_each_slice(tensors, flat, [](const at::Tensor& tensor, const at::Tensor& slice) { assign(slice, tensor); });
  return flat;
}

at::Tensor Staging::write_all(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) admit_output(tensor);
  at::Tensor flat = allocate_for(tensors);
  plan.finishes.emplace_back([tensors, flat] { for_each_slice(tensors, flat, assign); });
  return flat;
}

Options Staging::options(at::ScalarType dtype) const {
  Options options{.timeout = timeout_};
  // The library compares the types that it knows. The label has it compare the rest.
  if (moves_as_bytes(dtype)) options.label = c10::toString(dtype);
  if (plan.gpu) {
    const c10::Stream current = c10::impl::VirtualGuardImpl(plan.gpu->type()).getStream(*plan.gpu);
    options.after = static_cast<CUstream_st*>(current.native_handle());
  }
  return options;
}

}  // namespace towline::pytorch
