#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <towline/comm.hpp>
#include <towline/join.hpp>

#include "arguments.hpp"
#include "batches.hpp"
#include "extensions.hpp"
#include "group.hpp"
#include "staging.hpp"
#include "work.hpp"

namespace towline::pytorch {

/// A process group's side of one channel. Every member is safe from any thread.
///
/// It overrides the names that torch 2.11 has; later versions forward their new names to those.
class Backend final : public c10d::Backend {
 public:
  using WorkPointer = c10::intrusive_ptr<c10d::Work>;

  Backend(std::shared_ptr<Group> group, std::chrono::milliseconds timeout);
  /// One that refuses every call until `reconfigure` gives it peers.
  Backend(int rank, int size, std::chrono::milliseconds timeout);
  /// Destroys the group, unless the interpreter has ended.
  ~Backend() override;

  /// The same ranks with an order of their own. Each call gives a new channel.
  [[nodiscard]] c10::intrusive_ptr<Backend> channel(const std::string& name) const;
  /// These of its ranks. Only they call it, and it does not communicate. The nth call for a list meets the peers' nth.
  [[nodiscard]] c10::intrusive_ptr<Backend> subgroup(const Ranks& ranks, const std::string& title,
                                                     std::chrono::milliseconds timeout) const;
  /// The ranks that `Comm::survivors` agrees on. They keep their global ranks.
  [[nodiscard]] c10::intrusive_ptr<Backend> survivors() const;

  /// Its ranks have it in common, and no other group of theirs has it.
  [[nodiscard]] std::string unique_name() const { return current()->place().name; }

  /// Gives the calling thread's later calls, in any group, this timeout in place of their own. Returns the last one.
  static Timeout override_timeout(Timeout timeout);

  WorkPointer send(Tensors& tensors, int to, int tag) override;
  WorkPointer recv(Tensors& tensors, int from, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;
  WorkPointer recv_message(std::optional<int> from, int tag);

  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;
  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;

  WorkPointer allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;

  WorkPointer gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  // Only recent versions of torch have this, so it cannot say `override`.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  WorkPointer gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options);
  WorkPointer scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override;

  WorkPointer reduce_scatter(Tensors& outputs, TensorLists& inputs, const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;

  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows, Sizes& input_rows,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;

  // Calls start at once even between these two, as the library packs small ones by itself. So `supportsCoalescing`
  // stays false, and `batch_isend_irecv` gives a `Work` for each call.
  void startCoalescing() override { batches_.begin(); }
  WorkPointer endCoalescing() override;

  // Only recent versions of torch have these, so they cannot say `override`.
  // NOLINTBEGIN(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  bool supportsAbortHooks() const { return true; }
  void registerAbortHook(std::int64_t id, std::function<void()> hook) {
    current()->add_failure_hook(id, std::move(hook));
  }
  void unregisterAbortHook(std::int64_t id) { current()->remove_failure_hook(id); }
  void addEphemeralTimeout(const std::chrono::milliseconds& extension);
  // NOLINTEND(modernize-use-override,clang-diagnostic-inconsistent-missing-override)

  const std::string getBackendName() const override { return "towline"; }
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override { timeout_ = timeout; }
  /// The first failure that has made the group unusable, whether or not its `Work` was waited for.
  c10d::ErrorType getError() override;
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;

  bool supportsShrinking() const override { return true; }
  /// It does not communicate, so the excluded ranks may be dead or silent.
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  /// An endpoint's address. Each attempt to join uses it up, and the next call then gives a new one.
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  /// Joins a new world before it returns. If that fails, the group is as it was.
  WorkPointer reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  /// Fails the unmatched receives and refuses new calls. The rest goes on to its end, and keeps the world until then.
  void shutdown() override;
  /// Fails the group on all its ranks. It keeps its world, in which the peers may make new groups.
  void abort() override;

 private:
  static bool message_timeout_is_set();
  /// `reconfigure` replaces the group, so a call asks once.
  [[nodiscard]] std::shared_ptr<Group> current() const;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  Endpoint take_endpoint_among(const std::vector<std::string>& addresses);
  /// Returns the former one.
  std::shared_ptr<Group> replace_group(const std::shared_ptr<Group>& successor);
#endif
  /// Destroys the group. If its world begins to end now, the result is ready once it has, and otherwise it is empty.
  static std::shared_future<void> leave(Group& group);
  /// Has `submit` fill in a plan, and makes a `Work` of it. A `timeout` that is not positive means the group's.
  WorkPointer run(const Call& call, std::chrono::milliseconds timeout,
                  c10::function_ref<void(Group&, Staging&)> submit);
  [[nodiscard]] Timeout timeout_of(const Call& call, std::chrono::milliseconds given,
                                   Extensions::Duration extension) const;

  interpreter::Origin origin_;
  Batches batches_;
  Extensions extensions_;
  std::atomic<std::chrono::milliseconds> timeout_;
  bool times_messages_ = !message_timeout_is_set();  ///< The group's timeout is that of its messages too.
  std::atomic<std::uint64_t> collectives_{0};

  mutable std::mutex mutex_;  ///< Guards the rest. Taken with the GIL held, so nothing under it may ask for the GIL.
  std::shared_ptr<Group> group_;
  mutable std::optional<Endpoint> endpoint_;  ///< For the next `reconfigure`.
  bool shut_down_ = false;
};

}  // namespace towline::pytorch
