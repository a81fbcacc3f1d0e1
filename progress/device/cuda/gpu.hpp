#pragma once

#include "progress/device/cuda/gpu_thread.hpp"
#include "progress/device/cuda/pinned.hpp"

namespace towline::cuda {

/// What Towline keeps in one CUDA context: streams for its copies, a pool of events and relays for gates, and a thread.
/// The `Device` members are the progress thread's; the others are for any thread, with this context current.
class Gpu final : public Device {
 public:
  /// Creating streams may wait for the whole device, so it is done here, ahead.
  Gpu(CUcontext context, const Config& config, Pinned& pinned);

  [[nodiscard]] CUcontext context() const { return context_; }
  GatePtr after_stream(CUstream stream);
  GatePtr after_event(CUevent event);
  void abandon() { thread_.abandon(); }

  GatePtr copy(Memory to, Memory from, std::size_t bytes) override;
  void make_current() override { adopt_context(context_); }
  [[nodiscard]] std::span<std::byte> pinned() const override { return pinned_.memory(); }
  [[nodiscard]] bool reaches_slots() const override { return pinned_.has_slots(); }

 private:
  CUcontext context_;
  Pinned& pinned_;
  Pool pool_;
  CUstream to_host_ = pool_.make_stream();
  CUstream to_device_ = pool_.make_stream();
  /// A copy within one GPU runs as a kernel, so it can wait for as long as another has the multiprocessors.
  CUstream on_device_ = pool_.make_stream();
  GpuThread thread_;
};

}  // namespace towline::cuda
