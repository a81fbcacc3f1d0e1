#include "arguments.hpp"

#include <algorithm>

#include <ATen/MemoryOverlap.h>
#include <c10/util/accumulate.h>

#include "errors.hpp"

namespace towline::pytorch {

int root_of(const Comm& comm, std::int64_t root) {
  if (root < 0 || root >= comm.size()) refuse("root ", root, " is not among the ranks, 0 to ", comm.size() - 1);
  return static_cast<int>(root);
}

const at::Tensor& only(const Tensors& list) {
  if (list.size() != 1) refuse("each rank must give one tensor, not ", list.size());
  return list.front();
}

const Tensors& per_rank(const Comm& comm, const Tensors& list) {
  if (std::ssize(list) != comm.size()) refuse("the list has ", list.size(), " tensors, for ", comm.size(), " ranks");
  return list;
}

const Tensors& per_rank(const Comm& comm, const TensorLists& lists) {
  if (lists.size() != 1) refuse("this rank must give one list of tensors, not ", lists.size());
  return per_rank(comm, lists.front());
}

Sizes rows_per_rank(const Comm& comm, const at::Tensor& tensor, Sizes rows) {
  if (tensor.dim() == 0) refuse("the tensors need at least one dimension");
  const std::int64_t total = tensor.size(0);
  if (rows.empty()) {
    if (total % comm.size() != 0) refuse(total, " rows do not divide among ", comm.size(), " ranks");
    rows.assign(comm.size(), total / comm.size());
  }
  const bool in_range = std::all_of(rows.begin(), rows.end(), [&](auto each) { return each >= 0 && each <= total; });
  if (std::ssize(rows) != comm.size() || !in_range || c10::sum_integers(rows) != total) {
    refuse("the split sizes ", at::IntArrayRef(rows), " do not divide ", total, " rows among ", comm.size(), " ranks");
  }
  return rows;
}

bool all_have(const Tensors& list, std::int64_t count) {
  return std::all_of(list.begin(), list.end(), [&](const at::Tensor& each) { return each.numel() == count; });
}

void require_all_have(const Tensors& list, std::int64_t count) {
  if (!all_have(list, count)) refuse("every tensor in the list must have ", count, " elements");
}

void require_pairs(const Tensors& outputs, const Tensors& inputs) {
  if (outputs.size() != inputs.size()) refuse("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs");
}

void require_same_dtype(const at::Tensor& one, const at::Tensor& other) {
  if (one.scalar_type() == other.scalar_type()) return;
  refuse("there are tensors of both ", one.scalar_type(), " and ", other.scalar_type());
}

void require_dense(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) refuse("a tensor with layout ", tensor.layout(), " is not supported here");
  if (tensor.is_quantized() || tensor.is_nested()) refuse("quantized and nested tensors are not supported");
}

void require_writable(const at::Tensor& tensor) {
  if (at::has_internal_overlap(tensor) != at::MemOverlap::Yes) return;
  refuse("the output is an expanded tensor, whose elements share memory");
}

}  // namespace towline::pytorch
