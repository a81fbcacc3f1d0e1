#pragma once

// Checks of the arguments that torch passes on unchecked. Each throws `BadArgument`.

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>
#include <towline/comm.hpp>

namespace towline::pytorch {

using Tensors = std::vector<at::Tensor>;
using TensorLists = std::vector<Tensors>;
using Sizes = std::vector<std::int64_t>;

int root_of(const Comm& comm, std::int64_t root);

/// The tensor of a list that must have exactly one.
const at::Tensor& only(const Tensors& list);
/// A list that must have one tensor for each rank.
const Tensors& per_rank(const Comm& comm, const Tensors& list);
const Tensors& per_rank(const Comm& comm, const TensorLists& lists);

/// The sizes into which `rows` divides the tensor's first dimension. If it is empty they are equal.
Sizes rows_per_rank(const Comm& comm, const at::Tensor& tensor, Sizes rows);

bool all_have(const Tensors& list, std::int64_t count);
void require_all_have(const Tensors& list, std::int64_t count);
void require_pairs(const Tensors& outputs, const Tensors& inputs);
void require_same_dtype(const at::Tensor& one, const at::Tensor& other);
void require_dense(const at::Tensor& tensor);
void require_writable(const at::Tensor& tensor);

}  // namespace towline::pytorch
