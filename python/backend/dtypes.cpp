#include "dtypes.hpp"

#include <type_traits>

#include <ATen/OpMathType.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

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

bool moves_as_bytes(at::ScalarType dtype) {
  return with_element(dtype, [](auto element) { return std::is_same_v<decltype(element), std::byte>; });
}

std::int64_t width_of(const at::Tensor& tensor) {
  const auto bytes = with_element(tensor.scalar_type(), [](auto element) { return sizeof element; });
  return tensor.element_size() / static_cast<std::int64_t>(bytes);
}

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
  // A scaled term may overflow float16 though the sum fits. Every rank must choose alike, whatever its factor.
  if (c10::toRealValueType(dtype) == at::kHalf) dtype = at::toOpMathType(dtype);
  const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*reduce_op.supplement_);
  factor = given.tensor_factor.defined() ? given.tensor_factor.reshape({})
                                         : at::scalar_tensor(given.double_factor, at::kDouble);
}

}  // namespace towline::pytorch
