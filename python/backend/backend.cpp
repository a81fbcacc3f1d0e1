#include "backend.hpp"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "errors.hpp"
#include "interpreter.hpp"
#include "sparse.hpp"
#include "work.hpp"

namespace towline::pytorch {
namespace {

using c10d::OpType;
using Tensors = Backend::Tensors;
using Sizes = Backend::Sizes;

std::atomic<std::uint64_t> last_group_id{Operation::every_group};

int root_of(const Comm& comm, std::int64_t root) {
  if (root < 0 || root >= comm.size()) refuse("root ", root, " is not among the ranks, 0 to ", comm.size() - 1);
  return static_cast<int>(root);
}

const Tensors& per_rank(const Comm& comm, const Tensors& list) {
  if (std::ssize(list) != comm.size()) refuse("the list has ", list.size(), " tensors, for ", comm.size(), " ranks");
  return list;
}

const Tensors& per_rank(const Comm& comm, const Backend::TensorLists& lists) {
  if (lists.size() != 1) refuse("this rank must give one list of tensors, not ", lists.size());
  return per_rank(comm, lists.front());
}

void require_pairs(const Tensors& outputs, const Tensors& inputs) {
  if (outputs.size() != inputs.size()) refuse("there are ", outputs.size(), " outputs for ", inputs.size(), " inputs");
}

bool all_have(const Tensors& list, std::int64_t count) {
  return std::all_of(list.begin(), list.end(), [&](const at::Tensor& each) { return each.numel() == count; });
}

const Tensors& each_like(const Tensors& list, const at::Tensor& own) {
  if (!all_have(list, own.numel())) refuse("every tensor in the list must have ", own.numel(), " elements");
  return list;
}

/// How many of the library's elements make one of the tensor's.
std::int64_t width_of(const at::Tensor& tensor) {
  const auto bytes = with_element(tensor.scalar_type(), [](auto element) { return sizeof element; });
  return tensor.element_size() / static_cast<std::int64_t>(bytes);
}

Sizes counts_of(const Tensors& list) {
  Sizes counts;
  for (const at::Tensor& tensor : list) counts.push_back(tensor.numel() * width_of(tensor));
  return counts;
}

/// `rows` divides the first dimension among the ranks, and does so evenly if it is empty.
Sizes counts_of(const Comm& comm, const at::Tensor& tensor, Sizes rows) {
  if (tensor.dim() == 0) refuse("all_to_all_single needs tensors of at least one dimension");
  const std::int64_t total = tensor.size(0);
  if (rows.empty()) {
    if (total % comm.size() != 0) refuse(total, " rows do not divide among ", comm.size(), " ranks");
    rows.assign(comm.size(), total / comm.size());
  }
  const bool in_range = std::all_of(rows.begin(), rows.end(), [&](auto each) { return each >= 0 && each <= total; });
  if (!in_range || c10::sum_integers(rows) != total) {
    refuse("the split sizes ", at::IntArrayRef(rows), " do not divide ", total, " rows");
  }
  for (std::int64_t& count : rows) count *= c10::multiply_integers(tensor.sizes().slice(1)) * width_of(tensor);
  return rows;
}

bool share_memory(const at::Tensor& one, const at::Tensor& other) {
  const Buffer<std::byte> first = buffer(one, std::byte{});
  const Buffer<std::byte> second = buffer(other, std::byte{});
  return std::less()(first.begin(), second.end()) && std::less()(second.begin(), first.end());
}

void all_reduce(const Comm& comm, Staging& staging, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  if (tensor.is_sparse()) return all_reduce_sparse(comm, staging, tensor, op);
  const Reduction reduction(op, tensor);
  const at::Tensor data = staging.update(tensor, reduction);
  staging.submit(data, [&](auto element, const Options& options) {
    return comm.all_reduce(buffer(data, element), reduction.op, options);
  });
}

void reduce_dense(const Comm& comm, Staging& staging, const at::Tensor& data, Op op, int root) {
  staging.submit(data, [&](auto element, const Options& options) {
    return comm.reduce(buffer(data, element), op, root, options);
  });
}

void all_gather_dense(const Comm& comm, Staging& staging, const at::Tensor& in, const at::Tensor& out) {
  staging.require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_gather(buffer(in, element), buffer(out, element), options);
  });
}

void all_gather_into(const Comm& comm, Staging& staging, const at::Tensor& output, const at::Tensor& input) {
  const at::Tensor out = staging.write(output);
  all_gather_dense(comm, staging, staging.read(input), out);
}

/// Returns the memory that the tensors arrive in.
at::Tensor all_gather_list(const Comm& comm, Staging& staging, const Tensors& outputs, const at::Tensor& input) {
  const at::Tensor in = staging.read(input);
  at::Tensor out = staging.write_all(outputs);
  if (all_have(outputs, outputs.front().numel())) {
    all_gather_dense(comm, staging, in, out);
    return out;
  }
  staging.require_same_dtype(in, out);
  const Integers counts = counts_of(outputs);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_gather_v(buffer(in, element), buffer(out, element), counts, options);
  });
  return out;
}

void gather_dense(const Comm& comm, Staging& staging, const at::Tensor& in, const at::Tensor& out, int root) {
  if (out.defined()) staging.require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.gather(buffer(in, element), buffer(out, element), root, options);
  });
}

void reduce_scatter_into(const Comm& comm, Staging& staging, const at::Tensor& output, const at::Tensor& input,
                         const c10d::ReduceOp& op) {
  staging.require_same_dtype(input, output);
  const Reduction reduction(op, input);
  const at::Tensor out = staging.write(output, reduction.dtype);
  const at::Tensor in = staging.read(input, reduction);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.reduce_scatter(buffer(in, element), buffer(out, element), reduction.op, options);
  });
}

/// Slices of different sizes take a reduce each.
void reduce_scatter_uneven(const Comm& comm, Staging& staging, const at::Tensor& output, const Tensors& inputs,
                           const c10d::ReduceOp& op) {
  const at::Tensor& own = inputs[comm.rank()];
  if (own.numel() != output.numel()) {
    refuse("reduce_scatter: the output has ", output.numel(), " elements, but this rank's slice has ", own.numel());
  }
  for (const at::Tensor& input : inputs) staging.require_same_dtype(input, output);
  const Reduction reduction(op, output);
  for (int root = 0; root < comm.size(); ++root) {
    at::Tensor data = staging.read(inputs[root], reduction);
    if (root == comm.rank()) data = staging.write(output, reduction.dtype).copy_(data.view(output.sizes()));
    reduce_dense(comm, staging, data, reduction.op, root);
  }
}

// Always with counts: ranks may mix given and even splits in one call.
void all_to_all_dense(const Comm& comm, Staging& staging, const at::Tensor& in, const Integers& in_counts,
                      const at::Tensor& out, const Integers& out_counts) {
  staging.require_same_dtype(in, out);
  staging.submit(in, [&](auto element, const Options& options) {
    return comm.all_to_all_v(buffer(in, element), in_counts, buffer(out, element), out_counts, options);
  });
}

}  // namespace

Backend::Backend(Comm comm, std::chrono::milliseconds timeout, std::vector<std::uint64_t> global_ranks)
    : c10d::Backend(comm.rank(), comm.size()),
      comm_(std::move(comm)),
      global_ranks_(std::move(global_ranks)),
      id_(++last_group_id),
      timeout_(timeout) {}

c10::intrusive_ptr<Backend> Backend::channel(const std::string& name) const {
  // The prefix keeps users' names apart from our own.
  return c10::make_intrusive<Backend>(comm_.channel("channel " + name), timeout_.load(), global_ranks_);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const std::string name = c10::str("split ", ++splits_);
  if (std::find(ranks.begin(), ranks.end(), comm_.rank()) == ranks.end()) return nullptr;
  try {
    Comm members = comm_.subgroup(ranks, name);
    std::vector<std::uint64_t> global_ranks(ranks.size());
    std::transform(ranks.begin(), ranks.end(), global_ranks.begin(), [&](int rank) { return global_ranks_[rank]; });
    return c10::make_intrusive<Backend>(std::move(members), options->timeout, std::move(global_ranks));
  } catch (const Error&) {
    std::rethrow_exception(translate_current());
  }
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(getBackendName(), timeout_.load());
  options->group_name = getGroupUid();
  options->global_ranks_in_group = global_ranks_;
  return options;
}

std::exception_ptr Backend::closed_error() const {
  return dist_error(Errc::shutdown, c10::str("the process group on channel \"", comm_.name(), "\" was destroyed"));
}

void Backend::shutdown() {
  closed_ = true;
  if (interpreter::in_forked_child()) return;
  for (const Operation::Pointer& operation : Operation::unfinished(id_)) operation->withdraw(closed_error());
}

void Backend::abort() {
  closed_ = true;
  if (interpreter::in_forked_child()) return;
  for (const Operation::Pointer& operation : Operation::unfinished(id_)) operation->abandon(closed_error());
}

Backend::WorkPointer Backend::run(OpType type, const char* title, std::chrono::milliseconds timeout,
                                  c10::function_ref<void(Staging&)> submit) {
  if (closed_) std::rethrow_exception(closed_error());
  const bool collective = !c10d::isP2POp(type);
  if (timeout.count() <= 0) timeout = timeout_;
  const std::string_view call = std::string_view(title).substr(std::string_view("towline:").size());
  Staging staging(call, collective && timeout.count() > 0 ? Timeout(timeout) : Timeout(no_timeout));
  try {
    const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
    submit(staging);
  } catch (...) {
    // What was submitted before the error still needs its memory.
    staging.plan.finishes.clear();
    if (!staging.plan.parts.empty()) Operation::start(std::move(staging.plan), id_, collective)->detach();
    std::rethrow_exception(translate_current());
  }
  const std::uint64_t sequence = collective ? ++collectives_ : collectives_.load();
  auto work = c10::make_intrusive<Work>(std::move(staging.plan), id_, comm_.rank(), type, title, sequence);
  // Another thread's shutdown may have come too early to see this one.
  if (closed_) work->operation().withdraw(closed_error());
  return work;
}

Backend::WorkPointer Backend::send(Tensors& tensors, int to, int tag) {
  return run(OpType::SEND, "towline:send", {}, [&](Staging& staging) {
    const at::Tensor data = staging.read(staging.only(tensors));
    staging.plan.results = tensors;
    staging.submit(data, [&](auto element, towline::Options options) {
      options.tag = tag;
      return comm_.send(buffer(data, element), to, options);
    });
  });
}

Backend::WorkPointer Backend::receive(OpType type, Tensors& tensors, int from, int tag) {
  return run(type, "towline:recv", {}, [&](Staging& staging) {
    // The library would take -1 for "any".
    if (tag < 0) refuse("recv: tag ", tag, " is negative");
    if (from < 0 && type == OpType::RECV) refuse("recv: source rank ", from, " is negative");
    const at::Tensor data = staging.write(staging.only(tensors));
    staging.submit(data, [&](auto element, towline::Options options) {
      options.tag = tag;
      return staging.plan.receive = comm_.recv(buffer(data, element), from, options);
    });
  });
}

Backend::WorkPointer Backend::recv(Tensors& tensors, int from, int tag) {
  return receive(OpType::RECV, tensors, from, tag);
}

Backend::WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  return receive(OpType::RECVANYSOURCE, tensors, any_source, tag);
}

Backend::WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return run(OpType::BARRIER, "towline:barrier", options.timeout, [&](Staging& staging) {
    Plan& plan = staging.plan;
    plan.parts.push_back(comm_.barrier(staging.options()));
    // Programs count on a barrier to end the collectives before it, as it does with Gloo and NCCL.
    for (const Operation::Pointer& earlier : Operation::unfinished(id_)) {
      if (!earlier->collective()) continue;
      plan.parts.insert(plan.parts.end(), earlier->parts().begin(), earlier->parts().end());
      plan.finishes.emplace_back([earlier] { earlier->settle(); });
    }
  });
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  barrier(options)->wait();
}

Backend::WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return run(OpType::BROADCAST, "towline:broadcast", options.timeout, [&](Staging& staging) {
    const int root = root_of(comm_, options.rootRank);
    const at::Tensor& tensor = staging.only(tensors);
    const at::Tensor data = root == comm_.rank() ? staging.read(tensor) : staging.write(tensor);
    staging.plan.results = tensors;
    staging.submit(data, [&](auto element, const towline::Options& chosen) {
      return comm_.broadcast(buffer(data, element), root, chosen);
    });
  });
}

Backend::WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return run(OpType::ALLREDUCE, "towline:all_reduce", options.timeout,
             [&](Staging& staging) { all_reduce(comm_, staging, staging.only(tensors), options.reduceOp); });
}

Backend::WorkPointer Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

// The library packs small operations into one message by itself, so the coalesced forms copy nothing.
Backend::WorkPointer Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return run(OpType::ALLREDUCE_COALESCED, "towline:all_reduce_coalesced", options.timeout, [&](Staging& staging) {
    for (const at::Tensor& tensor : tensors) all_reduce(comm_, staging, tensor, options.reduceOp);
  });
}

Backend::WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return run(OpType::REDUCE, "towline:reduce", options.timeout, [&](Staging& staging) {
    const int root = root_of(comm_, options.rootRank);
    const at::Tensor& tensor = staging.only(tensors);
    const Reduction reduction(options.reduceOp, tensor);
    const at::Tensor data = root == comm_.rank() ? staging.update(tensor, reduction) : staging.read(tensor, reduction);
    staging.plan.results = tensors;
    reduce_dense(comm_, staging, data, reduction.op, root);
  });
}

Backend::WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  return run(OpType::ALLGATHER, "towline:all_gather", options.timeout, [&](Staging& staging) {
    const Tensors& list = per_rank(comm_, outputs);
    const at::Tensor& input = staging.only(inputs);
    const at::Tensor flat = all_gather_list(comm_, staging, list, input);
    // Gloo's future holds the list, and NCCL's one stacked tensor. DDP's quantization hooks count on the latter.
    if (!staging.plan.gpu || !all_have(list, input.numel())) return;
    Sizes stacked = input.sizes().vec();
    stacked.insert(stacked.begin(), comm_.size());
    staging.plan.results = {flat.view(stacked)};
  });
}

Backend::WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                              const c10d::AllgatherOptions& options) {
  return run(OpType::_ALLGATHER_BASE, "towline:all_gather", options.timeout,
             [&](Staging& staging) { all_gather_into(comm_, staging, output, input); });
}

Backend::WorkPointer Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                                  const c10d::AllgatherOptions& options) {
  return run(OpType::ALLGATHER_COALESCED, "towline:all_gather_coalesced", options.timeout, [&](Staging& staging) {
    if (std::ssize(outputs) != comm_.size())
      refuse("there are ", outputs.size(), " lists, for ", comm_.size(), " ranks");
    for (const Tensors& list : outputs) require_pairs(list, inputs);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      Tensors column;
      for (const Tensors& list : outputs) column.push_back(list[index]);
      all_gather_list(comm_, staging, column, inputs[index]);
    }
  });
}

Backend::WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::AllgatherOptions& options) {
  return run(OpType::COALESCED, "towline:all_gather_coalesced", options.timeout, [&](Staging& staging) {
    require_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) all_gather_into(comm_, staging, outputs[i], inputs[i]);
  });
}

Backend::WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return run(OpType::GATHER, "towline:gather", options.timeout, [&](Staging& staging) {
    const int root = root_of(comm_, options.rootRank);
    const at::Tensor in = staging.read(staging.only(inputs));
    at::Tensor out;
    if (root == comm_.rank()) out = staging.write_all(each_like(per_rank(comm_, outputs), in));
    gather_dense(comm_, staging, in, out, root);
  });
}

Backend::WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                                 const c10d::GatherOptions& options) {
  return run(OpType::GATHER, "towline:gather", options.timeout, [&](Staging& staging) {
    const int root = root_of(comm_, options.rootRank);
    const at::Tensor out = root == comm_.rank() ? staging.write(output) : at::Tensor();
    gather_dense(comm_, staging, staging.read(input), out, root);
  });
}

Backend::WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  return run(OpType::SCATTER, "towline:scatter", options.timeout, [&](Staging& staging) {
    const int root = root_of(comm_, options.rootRank);
    const at::Tensor out = staging.write(staging.only(outputs));
    at::Tensor in;
    if (root == comm_.rank()) {
      in = staging.read_all(each_like(per_rank(comm_, inputs), out));
      staging.require_same_dtype(in, out);
    }
    staging.submit(out, [&](auto element, const towline::Options& chosen) {
      return comm_.scatter(buffer(in, element), buffer(out, element), root, chosen);
    });
  });
}

Backend::WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                             const c10d::ReduceScatterOptions& options) {
  return run(OpType::REDUCE_SCATTER, "towline:reduce_scatter", options.timeout, [&](Staging& staging) {
    const Tensors& list = per_rank(comm_, inputs);
    const at::Tensor& output = staging.only(outputs);
    if (all_have(list, list.front().numel())) {
      reduce_scatter_into(comm_, staging, output, staging.read_all(list), options.reduceOp);
    } else {
      reduce_scatter_uneven(comm_, staging, output, list, options.reduceOp);
    }
  });
}

Backend::WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                                   const c10d::ReduceScatterOptions& options) {
  return run(OpType::_REDUCE_SCATTER_BASE, "towline:reduce_scatter", options.timeout,
             [&](Staging& staging) { reduce_scatter_into(comm_, staging, output, input, options.reduceOp); });
}

Backend::WorkPointer Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::ReduceScatterOptions& options) {
  return run(OpType::COALESCED, "towline:reduce_scatter_coalesced", options.timeout, [&](Staging& staging) {
    require_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      reduce_scatter_into(comm_, staging, outputs[i], inputs[i], options.reduceOp);
    }
  });
}

Backend::WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows,
                                            Sizes& input_rows, const c10d::AllToAllOptions& options) {
  return run(OpType::ALLTOALL_BASE, "towline:all_to_all", options.timeout, [&](Staging& staging) {
    const at::Tensor out = staging.write(output);
    at::Tensor in = staging.read(input);
    if (share_memory(in, out)) in = staging.read_all({in});
    all_to_all_dense(comm_, staging, in, counts_of(comm_, input, input_rows), out,
                     counts_of(comm_, output, output_rows));
  });
}

Backend::WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return run(OpType::ALLTOALL, "towline:all_to_all", options.timeout, [&](Staging& staging) {
    const at::Tensor in = staging.read_all(per_rank(comm_, inputs));
    const at::Tensor out = staging.write_all(per_rank(comm_, outputs));
    all_to_all_dense(comm_, staging, in, counts_of(inputs), out, counts_of(outputs));
  });
}

}  // namespace towline::pytorch
