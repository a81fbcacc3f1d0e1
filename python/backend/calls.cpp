#include "calls.hpp"

#include <functional>

#include <c10/util/accumulate.h>

#include "errors.hpp"
#include "sparse.hpp"

namespace towline::pytorch::calls {
namespace {

/// In the library's elements, like the next.
Sizes counts_of(const Tensors& list) {
  Sizes counts;
  for (const Tensor& tensor : list) counts.push_back(tensor.numel() * width_of(tensor));
  return counts;
}

Sizes counts_of(const Comm& comm, const Tensor& tensor, const Sizes& rows) {
  Sizes counts = rows_per_rank(comm, tensor, rows);
  for (std::int64_t& count : counts) count *= c10::multiply_integers(tensor.sizes().slice(1)) * width_of(tensor);
  return counts;
}

bool share_memory(const Tensor& one, const Tensor& other) {
  const Buffer<std::byte> first = buffer(one, std::byte{});
  const Buffer<std::byte> second = buffer(other, std::byte{});
  return std::less()(first.begin(), second.end()) && std::less()(second.begin(), first.end());
}

/// Whether the library would refuse these staged tensors, as `part` overlaps `whole` but is not this rank's slice of
/// it.
bool is_misplaced(const Comm& comm, const Tensor& part, const Tensor& whole) {
  if (!share_memory(part, whole)) return false;
  const std::ptrdiff_t offset = buffer(part, std::byte{}).data() - buffer(whole, std::byte{}).data();
  return offset != comm.rank() * static_cast<std::ptrdiff_t>(part.nbytes());
}

/// Stages the input of a gather into `out`, which is staged already, or undefined.
Tensor read_part(const Comm& comm, Staging& staging, const Tensor& input, const Tensor& out) {
  const Tensor in = staging.read(input);
  return is_misplaced(comm, in, out) ? staging.read_all({in}) : in;
}

/// The library would take -1 for "any".
void refuse_wildcards(std::optional<int> from, int tag) {
  if (tag < 0) refuse("tag ", tag, " is negative");
  if (from && *from < 0) refuse("source rank ", *from, " is negative");
}

// These four take tensors that have been staged.

void submit_reduce(const Comm& comm, Staging& staging, const Tensor& data, Op op, int root) {
  staging.submit(data, [&](auto element, const Options& options) {
    return comm.reduce(buffer(data, element), op, root, options);
  });
}

void submit_all_gather(const Comm& comm, Staging& staging, const Tensor& in, const Tensor& out) {
  require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_gather(buffer(in, element), buffer(out, element), options);
  });
}

void submit_gather(const Comm& comm, Staging& staging, const Tensor& in, const Tensor& out, int root) {
  if (out.defined()) require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.gather(buffer(in, element), buffer(out, element), root, options);
  });
}

// Always with counts: ranks may mix given and even splits in one call.
void submit_all_to_all(const Comm& comm, Staging& staging, const Tensor& in, const Integers& in_counts,
                       const Tensor& out, const Integers& out_counts) {
  require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_to_all_v(buffer(in, element), in_counts, buffer(out, element), out_counts, options);
  });
}

}  // namespace

void send(const Comm& comm, Staging& staging, const Tensor& tensor, int to, int tag) {
  const Tensor data = staging.read(tensor);
  staging.plan.results = {tensor};
  staging.submit(data, [&](auto element, Options options) {
    options.tag = tag;
    return comm.send(buffer(data, element), to, options);
  });
}

void recv(const Comm& comm, Staging& staging, const Tensor& tensor, std::optional<int> from, int tag) {
  refuse_wildcards(from, tag);
  const Tensor data = staging.write(tensor);
  staging.plan.expected_bytes = tensor.nbytes();
  staging.submit(data, [&](auto element, Options options) {
    options.tag = tag;
    Future<Status> receive = comm.recv(buffer(data, element), from.value_or(any_source), options);
    staging.plan.received = [receive] { return receive.get(); };
    return receive;
  });
}

void recv_message(const Comm& comm, Staging& staging, std::optional<int> from, int tag) {
  refuse_wildcards(from, tag);
  const Tensor bytes = at::empty({0}, at::kByte);
  Options options = staging.options();
  options.tag = tag;
  const Future<Message> message = comm.recv_message(from.value_or(any_source), options);
  Plan& plan = staging.plan;
  plan.parts.push_back(message);
  plan.results = {bytes};
  plan.received = [message] { return message.get().status; };
  // The tensor takes the library's memory as it is, and holds the future that owns it.
  plan.finishes.emplace_back([bytes, message] {
    const std::vector<std::byte>& data = message.get().data;
    if (data.empty()) return;
    bytes.set_(at::from_blob(
        const_cast<std::byte*>(data.data()), {std::ssize(data)}, [message](void*) {}, at::kByte));
  });
}

void broadcast(const Comm& comm, Staging& staging, const Tensor& tensor, int root) {
  const Tensor data = root == comm.rank() ? staging.read(tensor) : staging.write(tensor);
  staging.plan.results = {tensor};
  staging.submit(
      data, [&](auto element, const Options& options) { return comm.broadcast(buffer(data, element), root, options); });
}

void all_reduce(Group& group, Staging& staging, const Tensor& tensor, const ReduceOp& op) {
  if (tensor.is_sparse()) return all_reduce_sparse(group, staging, tensor, op);
  const Reduction reduction(op, tensor);
  const Tensor data = staging.update(tensor, reduction);
  staging.submit(data, [&](auto element, const Options& options) {
    return group.comm().all_reduce(buffer(data, element), reduction.op, options);
  });
}

void reduce(const Comm& comm, Staging& staging, const Tensor& tensor, const ReduceOp& op, int root) {
  const Reduction reduction(op, tensor);
  const Tensor data = root == comm.rank() ? staging.update(tensor, reduction) : staging.read(tensor, reduction);
  staging.plan.results = {tensor};
  submit_reduce(comm, staging, data, reduction.op, root);
}

void all_gather(const Comm& comm, Staging& staging, const Tensor& output, const Tensor& input) {
  const Tensor out = staging.write(output);
  submit_all_gather(comm, staging, read_part(comm, staging, input, out), out);
}

Tensor all_gather(const Comm& comm, Staging& staging, const Tensors& outputs, const Tensor& input) {
  const Tensor in = staging.read(input);
  Tensor out = staging.write_all(outputs);
  if (all_have(outputs, outputs.front().numel())) {
    submit_all_gather(comm, staging, in, out);
    return out;
  }
  require_same_dtype(in, out);
  const Integers counts = counts_of(outputs);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_gather_v(buffer(in, element), buffer(out, element), counts, options);
  });
  return out;
}

void gather(const Comm& comm, Staging& staging, const Tensor& output, const Tensor& input, int root) {
  const Tensor out = root == comm.rank() ? staging.write(output) : Tensor();
  submit_gather(comm, staging, read_part(comm, staging, input, out), out, root);
}

void gather(const Comm& comm, Staging& staging, const TensorLists& outputs, const Tensor& input, int root) {
  Tensor out;
  if (root == comm.rank()) {
    const Tensors& list = per_rank(comm, outputs);
    require_all_have(list, input.numel());
    out = staging.write_all(list);
  }
  submit_gather(comm, staging, staging.read(input), out, root);
}

void scatter(const Comm& comm, Staging& staging, const Tensor& output, const TensorLists& inputs, int root) {
  const Tensor out = staging.write(output);
  Tensor in;
  if (root == comm.rank()) {
    const Tensors& list = per_rank(comm, inputs);
    require_all_have(list, output.numel());
    in = staging.read_all(list);
    require_same_dtype(in, out);
  }
  staging.submit(out, [&](auto element, const Options& options) {
    return comm.scatter(buffer(in, element), buffer(out, element), root, options);
  });
}

void reduce_scatter(const Comm& comm, Staging& staging, const Tensor& output, const Tensor& input, const ReduceOp& op) {
  require_same_dtype(input, output);
  const Reduction reduction(op, input);
  const Tensor in = staging.read(input, reduction);
  require_dense(output);
  const bool misplaced = output.is_contiguous() && is_misplaced(comm, output, in);
  const Tensor out = misplaced ? staging.write_copy(output, reduction.dtype) : staging.write(output, reduction.dtype);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.reduce_scatter(buffer(in, element), buffer(out, element), reduction.op, options);
  });
}

void reduce_scatter(const Comm& comm, Staging& staging, const Tensor& output, const Tensors& inputs,
                    const ReduceOp& op) {
  if (all_have(inputs, inputs.front().numel())) {
    return reduce_scatter(comm, staging, output, staging.read_all(inputs), op);
  }
  // Slices of different sizes take a reduce each.
  const Tensor& own = inputs[comm.rank()];
  if (own.numel() != output.numel()) {
    refuse("the output has ", output.numel(), " elements, but this rank's slice has ", own.numel());
  }
  for (const Tensor& input : inputs) require_same_dtype(input, output);
  const Reduction reduction(op, output);
  // Stage them all first: a refusal after the first reduce would leave the group out of step.
  Tensors slices;
  for (int root = 0; root < comm.size(); ++root) {
    slices.push_back(root == comm.rank() ? staging.update(output, own, reduction)
                                         : staging.read(inputs[root], reduction));
  }
  for (int root = 0; root < comm.size(); ++root) submit_reduce(comm, staging, slices[root], reduction.op, root);
}

void all_to_all(const Comm& comm, Staging& staging, const Tensor& output, const Sizes& output_rows, const Tensor& input,
                const Sizes& input_rows) {
  const Tensor out = staging.write(output);
  Tensor in = staging.read(input);
  if (share_memory(in, out)) in = staging.read_all({in});
  submit_all_to_all(comm, staging, in, counts_of(comm, input, input_rows), out, counts_of(comm, output, output_rows));
}

void all_to_all(const Comm& comm, Staging& staging, const Tensors& outputs, const Tensors& inputs) {
  const Tensor in = staging.read_all(inputs);
  const Tensor out = staging.write_all(outputs);
  submit_all_to_all(comm, staging, in, counts_of(inputs), out, counts_of(outputs));
}

}  // namespace towline::pytorch::calls
