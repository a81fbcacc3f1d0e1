#include "sparse.hpp"

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include <ATen/OpMathType.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

using Bytes = std::vector<std::byte>;

/// The type of every partial sum, that of a rank's own entries with one index included. Narrow floats add in float32.
at::ScalarType sum_type(const at::Tensor& tensor) { return at::toOpMathType(tensor.scalar_type()); }

/// The indices, then the values.
Bytes pack(const at::Tensor& tensor) {
  const at::Tensor merged = tensor.to(sum_type(tensor)).coalesce();
  Bytes packed;
  for (const at::Tensor& piece : {merged._indices(), merged._values()}) {
    const at::Tensor dense = piece.cpu().contiguous();
    const Buffer<std::byte> bytes = buffer(dense, std::byte{});
    packed.insert(packed.end(), bytes.begin(), bytes.end());
  }
  return packed;
}

at::Tensor unpack(const Bytes& packed, const at::Tensor& like) {
  std::vector<std::int64_t> shape = like.sizes().slice(like.sparse_dim()).vec();
  const std::size_t entry_bytes =
      like.sparse_dim() * sizeof(std::int64_t) + c10::multiply_integers(shape) * c10::elementSize(sum_type(like));
  const auto entries = static_cast<std::int64_t>(packed.empty() ? 0 : packed.size() / entry_bytes);
  shape.insert(shape.begin(), entries);

  const at::Tensor indices = at::empty({like.sparse_dim(), entries}, at::kLong);
  const at::Tensor values = at::empty(shape, sum_type(like));
  const std::byte* next = packed.data();
  for (const at::Tensor& piece : {indices, values}) {
    if (piece.numel() > 0) std::memcpy(piece.mutable_data_ptr(), next, piece.nbytes());
    next += piece.nbytes();
  }
  return at::_sparse_coo_tensor_unsafe(indices, values, like.sizes(), values.options().layout(at::kSparse));
}

}  // namespace

// A second collective, submitted once the sizes were known, would lose its place in the group's order. So the entries
// travel as messages on a channel of their own, and a labelled barrier stands for the call among the collectives.
void all_reduce_sparse(Group& group, Staging& staging, const at::Tensor& tensor, const c10d::ReduceOp& reduce_op) {
  const bool average = reduce_op.op_ == c10d::ReduceOp::AVG;
  if (!average && reduce_op.op_ != c10d::ReduceOp::SUM) refuse("a sparse tensor can be reduced only with SUM and AVG");
  if (average && c10::isIntegralType(tensor.scalar_type(), true)) refuse("AVG of a sparse tensor needs floating point");
  const auto packed = std::make_shared<Bytes>();
  staging.update_sparse(tensor, [packed, tensor] { *packed = pack(tensor); });

  const Comm& comm = group.comm();
  const std::shared_ptr<const Comm> entries = group.sparse_channel();
  const Timeout timeout = staging.options().timeout;
  const std::string label = c10::str("sparse ", average ? "avg" : "sum", " of ", tensor.sizes(), " x ",
                                     tensor.scalar_type(), ", sparse_dim ", tensor.sparse_dim());
  const Future<void> agreed = staging.submit_part(at::kByte, [&](const Options& options) {
    return comm.barrier({.timeout = timeout, .label = label, .follows = options.follows});
  });
  const int tag = group.next_sparse_tag();
  std::vector<Future<Message>> messages;
  messages.reserve(comm.size());
  for (int rank = 0; rank < comm.size(); ++rank) {
    messages.push_back(entries->recv_message(rank, {.tag = tag, .timeout = no_timeout}));
  }
  staging.after_copies([entries, packed, tag, timeout] {
    for (int rank = 0; rank < entries->size(); ++rank) {
      entries->send(*packed, rank, {.tag = tag, .timeout = timeout, .keep_alive = packed});
    }
  });
  const auto cancel_if_failed = [agreed, messages] {
    try {
      agreed.get();
    } catch (const Error&) {
      for (const Future<Message>& message : messages) message.cancel();
    }
  };
  detail::attach(detail::state_of(agreed), cancel_if_failed, detail::Lane::prompt);

  Plan& plan = staging.plan;
  plan.parts.insert(plan.parts.end(), messages.begin(), messages.end());
  std::optional<c10::Stream> stream;
  if (plan.gpu) stream = c10::impl::VirtualGuardImpl(plan.gpu->type()).getStream(*plan.gpu);
  // It holds `entries` open, for a group that is destroyed before they have come.
  plan.finishes.emplace_back([tensor, messages, average, stream, entries] {
    // Every rank adds in the order of the ranks, and so gets the same bits.
    at::Tensor total = unpack(messages.front().get().data, tensor);
    for (std::size_t rank = 1; rank < messages.size(); ++rank) total.add_(unpack(messages[rank].get().data, tensor));
    total = total.coalesce();
    if (average) total._values().div_(static_cast<double>(messages.size()));
    tensor.copy_(total.to(tensor.scalar_type()).to(tensor.device()));
    if (!stream) return;
    // The new memory belongs to the side stream. The allocator must not reuse it under the caller's kernels.
    for (const at::Tensor& piece : {tensor._indices(), tensor._values()}) piece.record_stream(*stream);
  });
}

}  // namespace towline::pytorch
