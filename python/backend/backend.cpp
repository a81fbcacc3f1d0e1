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

bool message_timeout_is_set() {
  const char* const setting = std::getenv("TOWLINE_MESSAGE_TIMEOUT");
  return setting != nullptr && *setting != '\0';
}

at::TensorList first_of(const TensorLists& lists) { return lists.empty() ? at::TensorList() : lists.front(); }

/// torch 2.11 does not pass it on.
std::string description_in(const auto& options) {
  if constexpr (requires { options.group_desc; }) return options.group_desc;
  return {};
}

}  // namespace

using c10d::OpType;

Backend::Backend(std::shared_ptr<Group> group, std::chrono::milliseconds timeout)
    : c10d::Backend(group->comm().rank(), group->comm().size()),
      group_(std::move(group)),
      timeout_(timeout),
      times_messages_(!message_timeout_is_set()) {}

Backend::~Backend() {
  if (interpreter::closed()) return;
  try {
    leave();
  } catch (const std::exception& error) {
    TORCH_WARN("towline: a group that was dropped could not be destroyed: ", error.what());
  }
}

std::shared_future<void> Backend::leave() {
  if (group_->inherited()) return {};
  group_->destroy();
  std::shared_ptr<World> world = group_->take_world();
  if (!world) return {};
  if (std::vector<Future<void>> unfinished = Operation::unfinished(*group_); !unfinished.empty()) {
    const Future<void> all_ended = when_all(std::move(unfinished));
    const auto keep = [world] {};
    detail::attach(detail::state_of(all_ended), keep, detail::Lane::prompt);
    return {};
  }
  return world.use_count() == 1 ? world->ended() : std::shared_future<void>();
}

void Backend::shutdown() {
  const std::shared_future<void> world_ended = leave();
  if (!world_ended.valid() || interpreter::closed()) return;
  const interpreter::WithoutGil released;
  world_ended.wait_for(ending_patience);
}

c10::intrusive_ptr<Backend> Backend::channel(const std::string& name) const {
  std::shared_ptr<World> world = group_->world();
  auto group = std::make_shared<Group>(std::move(world), group_->open_channel(name), group_->global_ranks());
  return c10::make_intrusive<Backend>(std::move(group), timeout_.load());
}

Timeout Backend::override_timeout(Timeout timeout) { return std::exchange(overriding_timeout, timeout); }

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const std::string name = c10::str("split ", ++splits_);
  if (std::find(ranks.begin(), ranks.end(), comm_.rank()) == ranks.end()) return nullptr;
  try {
    Comm members = comm_.subgroup(ranks, name, description_in(*options));
    std::vector<std::uint64_t> global_ranks(ranks.size());
    std::transform(ranks.begin(), ranks.end(), global_ranks.begin(),
                   [&](int rank) { return group_->global_ranks()[rank]; });
    auto group = std::make_shared<Group>(group_->world(), std::move(members), std::move(global_ranks));
    return c10::make_intrusive<Backend>(std::move(group), options->timeout);
  } catch (const Error&) {
    std::rethrow_exception(translate_current());
  }
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  auto options = c10::make_intrusive<Options>(getBackendName(), timeout_.load());
  options->group_name = getGroupUid();
  options->global_ranks_in_group = group_->global_ranks();
  return options;
}

c10d::ErrorType Backend::getError() {
  Operation::settle_ended_collectives(*group_);
  const std::optional<Errc> failure = group_->failure();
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
                                  c10::function_ref<void(Staging&)> submit) {
  if (interpreter::turns_away()) std::rethrow_exception(exiting_error());
  if (const std::exception_ptr refusal = group_->refusal()) std::rethrow_exception(refusal);
  const bool collective = is_collective(call.type);
  const Extensions::Grant extension = collective ? extensions_.grant() : Extensions::Grant();
  Staging staging(group_->hazards(), collective, timeout_of(call, timeout, extension.total));
  std::exception_ptr error;
  try {
    const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
    submit(staging);
  } catch (const BadArgument& bad) {
    error = dist_error(Errc::invalid_argument, c10::str(call.name, ": ", bad.what()));
  } catch (...) {
    error = translate_current();
  }
  Plan plan = staging.finish();
  if (error) {
    // What was submitted before the error still needs its memory.
    plan.finishes.clear();
    if (!plan.parts.empty()) Operation::start(std::move(plan), group_, call.type)->detach();
    std::rethrow_exception(error);
  }
  // Programs count on a collective to end those before it, as with NCCL. The library's end in order by themselves, but
  // their copies come later. After a barrier, even a plain one's `Work` says that it has completed.
  if (call.type == OpType::BARRIER || (collective && group_->hazards().any_staged())) {
    Operation::include_earlier_collectives(*group_, plan);
  }
  const std::uint64_t sequence = collective ? ++collectives_ : collectives_.load();
  auto work = c10::make_intrusive<Work>(std::move(plan), group_, call, sequence);
  extensions_.expire_with(extension, work->operation().ended());
  // The main thread may have given up too early to see this one.
  if (interpreter::turns_away()) work->operation().abandon();
  batches_.note(work->operation());
  return work;
}

Backend::WorkPointer Backend::endCoalescing() {
  Plan plan;
  for (const Operation::Pointer& each : batches_.end()) each->include_in(plan);
  return c10::make_intrusive<Work>(std::move(plan), group_, Call{batch_type, "the coalesced calls"}, collectives_);
}

Backend::WorkPointer Backend::send(Tensors& tensors, int to, int tag) {
  return run({OpType::SEND, "send", tensors}, {},
             [&](Staging& staging) { calls::send(comm_, staging, only(tensors), to, tag); });
}

Backend::WorkPointer Backend::recv(Tensors& tensors, int from, int tag) {
  return run({OpType::RECV, "recv", tensors}, {},
             [&](Staging& staging) { calls::recv(comm_, staging, only(tensors), from, tag); });
}

Backend::WorkPointer Backend::recvAnysource(Tensors& tensors, int tag) {
  return run({.type = OpType::RECVANYSOURCE, .name = "recv", .inputs = tensors, .listens = true}, {},
             [&](Staging& staging) { calls::recv(comm_, staging, only(tensors), std::nullopt, tag); });
}

Backend::WorkPointer Backend::recv_message(std::optional<int> from, int tag) {
  return run({.type = OpType::RECV, .name = "recv_message", .listens = !from}, {},
             [&](Staging& staging) { calls::recv_message(comm_, staging, from, tag); });
}

Backend::WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return run({OpType::BARRIER, "barrier"}, options.timeout,
             [&](Staging& staging) { staging.plan.parts.push_back(comm_.barrier(staging.options())); });
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  c10d::BarrierOptions limited = options;
  // Here alone zero means no wait at all, and not the group's timeout.
  if (limited.timeout.count() == 0) limited.timeout = std::chrono::milliseconds(1);
  barrier(limited)->wait();
}

Backend::WorkPointer Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return run({OpType::BROADCAST, "broadcast", tensors}, options.timeout, [&](Staging& staging) {
    calls::broadcast(comm_, staging, only(tensors), root_of(comm_, options.rootRank));
  });
}

Backend::WorkPointer Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return run({OpType::ALLREDUCE, "all_reduce", tensors}, options.timeout,
             [&](Staging& staging) { calls::all_reduce(*group_, staging, only(tensors), options.reduceOp); });
}

Backend::WorkPointer Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

// The library packs small operations into one message by itself, so the coalesced forms copy nothing.
Backend::WorkPointer Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return run({OpType::ALLREDUCE_COALESCED, "all_reduce_coalesced", tensors}, options.timeout, [&](Staging& staging) {
    for (const at::Tensor& tensor : tensors) calls::all_reduce(*group_, staging, tensor, options.reduceOp);
  });
}

Backend::WorkPointer Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return run({OpType::REDUCE, "reduce", tensors}, options.timeout, [&](Staging& staging) {
    calls::reduce(comm_, staging, only(tensors), options.reduceOp, root_of(comm_, options.rootRank));
  });
}

Backend::WorkPointer Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  return run({OpType::ALLGATHER, "all_gather", inputs}, options.timeout, [&](Staging& staging) {
    const Tensors& list = per_rank(comm_, outputs);
    const at::Tensor& input = only(inputs);
    const at::Tensor flat = calls::all_gather(comm_, staging, list, input);
    // Gloo's future holds the list, and NCCL's one stacked tensor. DDP's quantization hooks count on the latter.
    if (!staging.plan.gpu || !all_have(list, input.numel())) return;
    Sizes stacked = input.sizes().vec();
    stacked.insert(stacked.begin(), comm_.size());
    staging.plan.results = {flat.view(stacked)};
  });
}

Backend::WorkPointer Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                              const c10d::AllgatherOptions& options) {
  return run({OpType::_ALLGATHER_BASE, "all_gather", input}, options.timeout,
             [&](Staging& staging) { calls::all_gather(comm_, staging, output, input); });
}

Backend::WorkPointer Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                                  const c10d::AllgatherOptions& options) {
  return run({OpType::ALLGATHER_COALESCED, "all_gather_coalesced", inputs}, options.timeout, [&](Staging& staging) {
    for (const Tensors& list : outputs) require_pairs(list, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tensors column;
      for (const Tensors& list : outputs) column.push_back(list[i]);
      calls::all_gather(comm_, staging, per_rank(comm_, column), inputs[i]);
    }
  });
}

Backend::WorkPointer Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::AllgatherOptions& options) {
  return run({OpType::COALESCED, "all_gather_coalesced", inputs}, options.timeout, [&](Staging& staging) {
    require_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) calls::all_gather(comm_, staging, outputs[i], inputs[i]);
  });
}

Backend::WorkPointer Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return run({OpType::GATHER, "gather", inputs}, options.timeout, [&](Staging& staging) {
    calls::gather(comm_, staging, outputs, only(inputs), root_of(comm_, options.rootRank));
  });
}

Backend::WorkPointer Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                                 const c10d::GatherOptions& options) {
  return run({OpType::GATHER, "gather", input}, options.timeout,
             [&](Staging& staging) { calls::gather(comm_, staging, output, input, root_of(comm_, options.rootRank)); });
}

Backend::WorkPointer Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  return run({OpType::SCATTER, "scatter", first_of(inputs)}, options.timeout, [&](Staging& staging) {
    calls::scatter(comm_, staging, only(outputs), inputs, root_of(comm_, options.rootRank));
  });
}

Backend::WorkPointer Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                             const c10d::ReduceScatterOptions& options) {
  return run({OpType::REDUCE_SCATTER, "reduce_scatter", first_of(inputs)}, options.timeout, [&](Staging& staging) {
    calls::reduce_scatter(comm_, staging, only(outputs), per_rank(comm_, inputs), options.reduceOp);
  });
}

Backend::WorkPointer Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                                   const c10d::ReduceScatterOptions& options) {
  return run({OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", input}, options.timeout,
             [&](Staging& staging) { calls::reduce_scatter(comm_, staging, output, input, options.reduceOp); });
}

Backend::WorkPointer Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                              const c10d::ReduceScatterOptions& options) {
  return run({OpType::COALESCED, "reduce_scatter_coalesced", inputs}, options.timeout, [&](Staging& staging) {
    require_pairs(outputs, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      calls::reduce_scatter(comm_, staging, outputs[i], inputs[i], options.reduceOp);
    }
  });
}

Backend::WorkPointer Backend::alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows,
                                            Sizes& input_rows, const c10d::AllToAllOptions& options) {
  return run({OpType::ALLTOALL_BASE, "all_to_all", input}, options.timeout,
             [&](Staging& staging) { calls::all_to_all(comm_, staging, output, output_rows, input, input_rows); });
}

Backend::WorkPointer Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return run({OpType::ALLTOALL, "all_to_all", inputs}, options.timeout, [&](Staging& staging) {
    calls::all_to_all(comm_, staging, per_rank(comm_, outputs), per_rank(comm_, inputs));
  });
}

}  // namespace towline::pytorch
