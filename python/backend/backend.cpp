#include "backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include <towline/when.hpp>

#include "calls.hpp"
#include "errors.hpp"
#include "interpreter.hpp"

namespace towline::pytorch {
namespace {

/// How long `shutdown` stays to see its world end. That takes milliseconds, unless a peer does not answer.
constexpr auto ending_patience = std::chrono::milliseconds(200);

thread_local Timeout overriding_timeout;

at::TensorList first_of(const TensorLists& lists) { return lists.empty() ? at::TensorList() : lists.front(); }

}  // namespace

using c10d::OpType;

Backend::Backend(std::shared_ptr<Group> group, std::chrono::milliseconds timeout)
    : c10d::Backend(group->comm().rank(), group->comm().size()), timeout_(timeout), group_(std::move(group)) {}

Backend::Backend(int rank, int size, std::chrono::milliseconds timeout)
    : c10d::Backend(rank, size),
      timeout_(timeout),
      group_(std::make_shared<Group>(Place{.name = "", .world_ranks = all_ranks(size)})) {}

Backend::~Backend() {
  if (interpreter::closed()) return;
  try {
    leave(*group_);
  } catch (const std::exception& error) {
    TORCH_WARN("towline: a group that was dropped could not be destroyed: ", error.what());
  }
}

bool Backend::message_timeout_is_set() {
  const char* const setting = std::getenv("TOWLINE_MESSAGE_TIMEOUT");
  return setting != nullptr && *setting != '\0';
}

std::shared_ptr<Group> Backend::current() const {
  // In a forked child the lock may belong to a thread that is not there.
  if (origin_.inherited()) return group_;
  const std::lock_guard lock(mutex_);
  return group_;
}

std::shared_future<void> Backend::leave(Group& group) {
  if (group.inherited()) return {};
  group.destroy();
  const auto kept = group.take_world();
  const std::shared_ptr<World>& world = kept.first;
  if (!world) return {};
  if (std::vector<Future<void>> unfinished = Operation::unfinished(group); !unfinished.empty()) {
    const Future<void> all_ended = when_all(std::move(unfinished));
    const auto keep = [kept] {};
    detail::attach(detail::state_of(all_ended), keep, detail::Lane::prompt);
    return {};
  }
  return world.use_count() == 1 ? world->ended() : std::shared_future<void>();
}

void Backend::shutdown() {
  if (!origin_.inherited()) {
    const std::lock_guard lock(mutex_);
    shut_down_ = true;
    endpoint_.reset();
  }
  const std::shared_future<void> world_ended = leave(*current());
  if (!world_ended.valid() || interpreter::closed()) return;
  const interpreter::WithoutGil released;
  world_ended.wait_for(ending_patience);
}

void Backend::abort() {
  const interpreter::WithoutGil released;
  current()->abort();
}

Timeout Backend::override_timeout(Timeout timeout) { return std::exchange(overriding_timeout, timeout); }

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(getBackendName(), timeout_.load());
  options->group_name = getGroupUid();
  options->global_ranks_in_group = current()->place().global_ranks();
  return options;
}

c10d::ErrorType Backend::getError() {
  const std::shared_ptr<Group> group = current();
  Operation::settle_ended_collectives(*group);
  const std::optional<Errc> failure = group->failure();
  if (!failure) return c10d::ErrorType::SUCCESS;
  return *failure == Errc::timeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void Backend::addEphemeralTimeout(const std::chrono::milliseconds& extension) {
  if (extension.count() < 0) {
    std::rethrow_exception(dist_error(
        Errc::invalid_argument, c10::str("the extension of the timeout is negative: ", extension.count(), " ms")));
  }
  extensions_.add(extension);
}

Timeout Backend::timeout_of(const Call& call, std::chrono::milliseconds given, Extensions::Duration extension) const {
  if (const auto overriding = overriding_timeout.value()) return *overriding + extension;
  if (call.listens || (!is_collective(call.type) && !times_messages_)) return {};
  if (given.count() <= 0) given = timeout_;
  return given.count() > 0 ? Timeout(given + extension) : Timeout(no_timeout);
}

Backend::WorkPointer Backend::run(const Call& call, std::chrono::milliseconds timeout,
                                  c10::function_ref<void(Group&, Staging&)> submit) {
  if (interpreter::turns_away()) std::rethrow_exception(exiting_error());
  const std::shared_ptr<Group> group = current();
  if (const std::exception_ptr refusal = group->refusal()) std::rethrow_exception(refusal);
  const bool collective = is_collective(call.type);
  const Extensions::Grant extension = collective ? extensions_.grant() : Extensions::Grant();
  Staging staging(group->hazards(), collective, timeout_of(call, timeout, extension.total));
  std::exception_ptr error;
  try {
    const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
    submit(*group, staging);
  } catch (const BadArgument& bad) {
    error = dist_error(Errc::invalid_argument, c10::str(call.name, ": ", bad.what()));
  } catch (...) {
    error = translate_current();
  }
  Plan plan = staging.finish();
  if (error) {
    // What was submitted before the error still needs its memory.
    plan.finishes.clear();
    if (!plan.parts.empty()) Operation::start(std::move(plan), group, call.type)->detach();
    std::rethrow_exception(error);
  }
  // Programs count on a collective to end those before it, as with NCCL. The library's end in order by themselves, but
  // their copies come later. After a barrier, even a plain one's `Work` says that it has completed.
  if (call.type == OpType::BARRIER || (collective && group->hazards().any_staged())) {
    Operation::include_earlier_collectives(*group, plan);
  }
  const std::uint64_t sequence = collective ? ++collectives_ : collectives_.load();
  auto work = c10::make_intrusive<Work>(std::move(plan), group, call, sequence);
  extensions_.expire_with(extension, work->operation().ended());
  // The main thread may have given up too early to see this one.
  if (interpreter::turns_away()) work->operation().abandon();
  batches_.note(work->operation());
  return work;
}

Backend::WorkPointer Backend::endCoalescing() {
  Plan plan;
  for (const Operation::Pointer& each : batches_.end()) each->include_in(plan);
  return c10::make_intrusive<Work>(std::move(plan), current(), Call{batch_type, "the coalesced calls"}, collectives_);
}

Backend::WorkPointer Backend::send(Tensors& tensors, int to, int tag) {
  return run({OpType::SEND, "send", tensors}, {},
             [&](Group& group, Staging& staging) { calls::send(group.comm(), staging, only(tensors), to, tag); });
}

Backend::WorkPointer Backend::recv(Tensors& tensors, int from, int tag) {
  return run({OpType::RECV, "recv", tensors}, {},
             [&](Group& group, Staging& staging) { calls::recv(group.comm(), staging, only(tensors), from, tag); });
}

Backend::WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  return run(
      {.type = OpType::RECVANYSOURCE, .name = "recv", .inputs = tensors, .listens = true}, {},
      [&](Group& group, Staging& staging) { calls::recv(group.comm(), staging, only(tensors), std::nullopt, tag); });
}

Backend::WorkPointer Backend::recv_message(std::optional<int> from, int tag) {
  return run({.type = OpType::RECV, .name = "recv_message", .listens = !from}, {},
             [&](Group& group, Staging& staging) { calls::recv_message(group.comm(), staging, from, tag); });
}

Backend::WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return run({OpType::BARRIER, "barrier"}, options.timeout, [&](Group& group, Staging& staging) {
    staging.plan.parts.push_back(group.comm().barrier(staging.options()));
  });
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  c10d::BarrierOptions limited = options;
  // Here alone zero means no wait at all, and not the group's timeout.
  if (limited.timeout.count() == 0) limited.timeout = std::chrono::milliseconds(1);
  barrier(limited)->wait();
}

Backend::WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return run({OpType::BROADCAST, "broadcast", tensors}, options.timeout, [&](Group& group, Staging& staging) {
    calls::broadcast(group.comm(), staging, only(tensors), root_of(group.comm(), options.rootRank));
  });
}

Backend::WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return run({OpType::ALLREDUCE, "all_reduce", tensors}, options.timeout, [&](Group& group, Staging& staging) {
    calls::all_reduce(group, staging, only(tensors), options.reduceOp);
  });
}

Backend::WorkPointer Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

// The library packs small operations into one message by itself, so the coalesced forms copy nothing.
Backend::WorkPointer Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return run({OpType::ALLREDUCE_COALESCED, "all_reduce_coalesced", tensors}, options.timeout,
             [&](Group& group, Staging& staging) {
               for (const at::Tensor& tensor : tensors) calls::all_reduce(group, staging, tensor, options.reduceOp);
             });
}

Backend::WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return run({OpType::REDUCE, "reduce", tensors}, options.timeout, [&](Group& group, Staging& staging) {
    calls::reduce(group.comm(), staging, only(tensors), options.reduceOp, root_of(group.comm(), options.rootRank));
  });
}

Backend::WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  return run({OpType::ALLGATHER, "all_gather", inputs}, options.timeout, [&](Group& group, Staging& staging) {
    const Tensors& list = per_rank(group.comm(), outputs);
    const at::Tensor& input = only(inputs);
    const at::Tensor flat = calls::all_gather(group.comm(), staging, list, input);
    // Gloo's future holds the list, and NCCL's one stacked tensor. DDP's quantization hooks count on the latter.
    if (!staging.plan.gpu || !all_have(list, input.numel())) return;
    Sizes stacked = input.sizes().vec();
    stacked.insert(stacked.begin(), group.comm().size());
    staging.plan.results = {flat.view(stacked)};
  });
}

Backend::WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                              const c10d::AllgatherOptions& options) {
  return run({OpType::_ALLGATHER_BASE, "all_gather", input}, options.timeout,
             [&](Group& group, Staging& staging) { calls::all_gather(group.comm(), staging, output, input); });
}

Backend::WorkPointer Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                                  const c10d::AllgatherOptions& options) {
  return run({OpType::ALLGATHER_COALESCED, "all_gather_coalesced", inputs}, options.timeout,
             [&](Group& group, Staging& staging) {
               for (const Tensors& list : outputs) require_pairs(list, inputs);
               for (std::size_t i = 0; i < inputs.size(); ++i) {
                 Tensors column;
                 for (const Tensors& list : outputs) column.push_back(list[i]);
                 calls::all_gather(group.comm(), staging, per_rank(group.comm(), column), inputs[i]);
               }
             });
}

Backend::WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::AllgatherOptions& options) {
  return run({OpType::COALESCED, "all_gather_coalesced", inputs}, options.timeout, [&](Group& group, Staging& staging) {
    require_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) calls::all_gather(group.comm(), staging, outputs[i], inputs[i]);
  });
}

Backend::WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return run({OpType::GATHER, "gather", inputs}, options.timeout, [&](Group& group, Staging& staging) {
    calls::gather(group.comm(), staging, outputs, only(inputs), root_of(group.comm(), options.rootRank));
  });
}

Backend::WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                                 const c10d::GatherOptions& options) {
  return run({OpType::GATHER, "gather", input}, options.timeout, [&](Group& group, Staging& staging) {
    calls::gather(group.comm(), staging, output, input, root_of(group.comm(), options.rootRank));
  });
}

Backend::WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  return run({OpType::SCATTER, "scatter", first_of(inputs)}, options.timeout, [&](Group& group, Staging& staging) {
    calls::scatter(group.comm(), staging, only(outputs), inputs, root_of(group.comm(), options.rootRank));
  });
}

Backend::WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                             const c10d::ReduceScatterOptions& options) {
  return run({OpType::REDUCE_SCATTER, "reduce_scatter", first_of(inputs)}, options.timeout,
             [&](Group& group, Staging& staging) {
               calls::reduce_scatter(group.comm(), staging, only(outputs), per_rank(group.comm(), inputs),
                                     options.reduceOp);
             });
}

Backend::WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                                   const c10d::ReduceScatterOptions& options) {
  return run({OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", input}, options.timeout,
             [&](Group& group, Staging& staging) {
               calls::reduce_scatter(group.comm(), staging, output, input, options.reduceOp);
             });
}

Backend::WorkPointer Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::ReduceScatterOptions& options) {
  return run({OpType::COALESCED, "reduce_scatter_coalesced", inputs}, options.timeout,
             [&](Group& group, Staging& staging) {
               require_pairs(outputs, inputs);
               for (std::size_t i = 0; i < inputs.size(); ++i) {
                 calls::reduce_scatter(group.comm(), staging, outputs[i], inputs[i], options.reduceOp);
               }
             });
}

Backend::WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows,
                                            Sizes& input_rows, const c10d::AllToAllOptions& options) {
  return run({OpType::ALLTOALL_BASE, "all_to_all", input}, options.timeout, [&](Group& group, Staging& staging) {
    calls::all_to_all(group.comm(), staging, output, output_rows, input, input_rows);
  });
}

Backend::WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return run({OpType::ALLTOALL, "all_to_all", inputs}, options.timeout, [&](Group& group, Staging& staging) {
    calls::all_to_all(group.comm(), staging, per_rank(group.comm(), outputs), per_rank(group.comm(), inputs));
  });
}

}  // namespace towline::pytorch
