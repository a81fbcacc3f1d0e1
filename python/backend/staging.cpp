#include "staging.hpp"

#include <ATen/MemoryOverlap.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

bool moves_as_bytes(at::ScalarType dtype) {
  return with_element(dtype, [](auto element) { return std::is_same_v<decltype(element), std::byte>; });
}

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
void for_each_slice(const std::vector<at::Tensor>& tensors, const at::Tensor& flat, F function) {
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    function(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

Op op_of(c10d::ReduceOp::RedOpType op) {
  switch (op) {
    case c10d::ReduceOp::SUM:
    case c10d::ReduceOp::PREMUL_SUM: return Op::sum;
    case c10d::ReduceOp::AVG: return Op::avg;
    case c10d::ReduceOp::PRODUCT: return Op::product;
    case c10d::ReduceOp::MIN: return Op::min;
    case c10d::ReduceOp::MAX: return Op::max;
    case c10d::ReduceOp::BAND: return Op::bit_and;
    case c10d::ReduceOp::BOR: return Op::bit_or;
    case c10d::ReduceOp::BXOR: return Op::bit_xor;
    default: refuse("ReduceOp ", static_cast<int>(op), " is not a reduction");
  }
}

}  // namespace

Reduction::Reduction(const c10d::ReduceOp& reduce_op, const at::Tensor& tensor)
    : op(op_of(reduce_op.op_)), dtype(tensor.scalar_type()) {
  if (c10::isFloat8Type(dtype)) dtype = at::kFloat;
  if (moves_as_bytes(dtype)) refuse("tensors of ", dtype, " can be moved, but not reduced");
  if (c10::isComplexType(dtype) && op != Op::sum && op != Op::avg) {
    refuse("tensors of ", dtype, " can be reduced only with SUM, AVG and PREMUL_SUM");
  }
  if (reduce_op.op_ != c10d::ReduceOp::PREMUL_SUM) return;

  if (c10::isIntegralType(dtype, true)) refuse("PREMUL_SUM has no meaning for ", dtype);
  if (!reduce_op.supplement_) refuse("PREMUL_SUM was given no factor");
  const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*reduce_op.supplement_);
  factor = given.tensor_factor.defined() ? given.tensor_factor.reshape({})
                                         : at::scalar_tensor(given.double_factor, at::kDouble);
}

const at::Tensor& Staging::only(const std::vector<at::Tensor>& tensors) const {
  if (tensors.size() != 1) refuse(call_, " takes one tensor on each rank, not ", tensors.size());
  return tensors.front();
}

void Staging::admit(const at::Tensor& tensor) {
  const c10::Device device = tensor.device();
  if (!device.is_cpu() && !device.is_cuda()) refuse(call_, " takes CPU and CUDA tensors, not one on ", device);
  if (device_ && *device_ != device) refuse(call_, " was given tensors on both ", *device_, " and ", device);
  device_ = device;
  if (device.is_cuda()) plan.gpu = device;
}

void Staging::admit_dense(const at::Tensor& tensor) {
  admit(tensor);
  if (tensor.layout() != at::kStrided) refuse(call_, " cannot take a tensor with layout ", tensor.layout());
  if (tensor.is_quantized() || tensor.is_nested()) refuse(call_, " cannot take a quantized or nested tensor");
}

void Staging::admit_output(const at::Tensor& tensor) {
  admit_dense(tensor);
  if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
    refuse(call_, " cannot write to an expanded tensor, whose elements share memory");
  }
  if (usable_as_is(tensor, tensor.scalar_type())) tensor.mutable_data_ptr();
  plan.results.push_back(tensor);
}

void Staging::require_same_dtype(const at::Tensor& one, const at::Tensor& other) const {
  if (one.scalar_type() == other.scalar_type()) return;
  refuse(call_, " was given tensors of both ", one.scalar_type(), " and ", other.scalar_type());
}

at::Tensor Staging::allocate(at::IntArrayRef sizes, const at::Tensor& like, at::ScalarType dtype) {
  return plan.held.emplace_back(at::empty(sizes, like.options().dtype(dtype)));
}

at::Tensor Staging::read(const at::Tensor& tensor) {
  admit_dense(tensor);
  if (usable_as_is(tensor, tensor.scalar_type())) return plan.held.emplace_back(tensor);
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

at::Tensor Staging::allocate_for(const std::vector<at::Tensor>& tensors) {
  std::int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    admit_dense(tensor);
    require_same_dtype(tensors.front(), tensor);
    count += tensor.numel();
  }
  return allocate({count}, tensors.front(), tensors.front().scalar_type());
}

at::Tensor Staging::read_all(const std::vector<at::Tensor>& tensors) {
  at::Tensor flat = allocate_for(tensors);
  for_each_slice(tensors, flat, [](const at::Tensor& tensor, const at::Tensor& slice) { assign(slice, tensor); });
  return flat;
}

at::Tensor Staging::write_all(const std::vector<at::Tensor>& tensors) {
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
