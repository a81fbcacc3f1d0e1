#pragma once

#include <ATen/core/Tensor.h>
#include <towline/comm.hpp>

#include "staging.hpp"

namespace towline::pytorch {

/// Sums or averages a sparse COO tensor over the ranks, in place and by way of host memory.
void all_reduce_sparse(const Comm& comm, Staging& staging, const at::Tensor& tensor, const c10d::ReduceOp& reduce_op);

}  // namespace towline::pytorch
