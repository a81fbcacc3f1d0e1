#include "progress/device/cuda/gpu.hpp"

#include <utility>

#include <towline/error.hpp>

namespace towline::cuda {
namespace {

/// With the three copy streams, no more than a context's eight hardware queues: a relay that shared one with them would
/// delay every copy while it waits.
constexpr int relays_made_ahead = 5;

CUdeviceptr address(Memory memory) { return reinterpret_cast<CUdeviceptr>(memory.pointer); }

CUcontext context_of(Memory memory) { return static_cast<const Gpu*>(memory.device)->context(); }

}  // namespace

Gpu::Gpu(CUcontext context, const Config& config, Pinned& pinned)
    : context_(context), pinned_(pinned), thread_(context, config) {
  for (int i = 0; i < relays_made_ahead; ++i) pool_.add_relay();
}

GatePtr Gpu::after_stream(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver()->cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE) {
    throw Error(Errc::invalid_argument,
                "the `after` stream is capturing a CUDA graph, or is the default stream while a blocking stream is: a "
                "replay would not repeat the transfer");
  }
  check(result, "cuStreamIsCapturing");
  EventPtr ours = pool_.take_event();
  ours->record(stream);
  return thread_.watch(std::move(ours));
}

/// An event cannot be copied, and the user may record it again. So a stream of ours waits for it, and we record there.
GatePtr Gpu::after_event(CUevent event) {
  EventPtr ours = pool_.take_event();
  ours->relay = pool_.take_relay();
  TOWLINE_CUDA(cuStreamWaitEvent, ours->relay, event, 0);
  ours->record(ours->relay);
  return thread_.watch(std::move(ours));
}

GatePtr Gpu::copy(Memory to, Memory from, std::size_t bytes) {
  EventPtr event = pool_.take_event();
  Copy& copy = event->copy;
  copy = {.stream = on_device_, .to = address(to), .from = address(from), .bytes = bytes};
  if (to.device == nullptr || from.device == nullptr) {
    copy.stream = to.device == nullptr ? to_host_ : to_device_;
  } else if (to.device != from.device) {
    copy.to_context = context_of(to);
    copy.from_context = context_of(from);
  }
  return thread_.watch(std::move(event));
}

}  // namespace towline::cuda
