// Graph capture, as far as other code can disturb it. Captured work is counted and never run.

#include <utility>

#include "driver.hpp"

/// A graph that a capture has produced.
struct CUgraph_st {
  std::size_t nodes;
};

namespace simulator {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool forbids_unsafe_calls(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/// The capture that a use of `stream` would depend on, if it is the legacy stream.
Capture* implicit_capture(const Stream& stream) {
  if (&stream != stream.context->legacy) return nullptr;
  for (const auto& capture : driver().captures) {
    if (capture->origin->context == stream.context && capture->origin->blocking) return capture.get();
  }
  return nullptr;
}

}  // namespace

void break_capture(Capture& capture, CUresult error) {
  if (!capture.ended && !std::exchange(capture.broken, true)) ++driver().counts.broken_captures;
  throw CUresult{error};
}

void require_no_capture() {
  for (const auto& capture : driver().captures) {
    if (forbids_unsafe_calls(*capture)) break_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void require_no_implicit_capture(const Stream& stream) {
  if (Capture* capture = implicit_capture(stream)) break_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

}  // namespace simulator

using namespace simulator;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream& stream = stream_at(handle);
    require(&stream != stream.context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = std::make_shared<Capture>(Capture{mode, std::this_thread::get_id(), &stream});
    driver().captures.push_back(stream.capture);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    const Stream& stream = stream_at(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    int members = 0;
    for (auto& [other_handle, other] : driver().streams) {
      if (other.capture != capture) continue;
      other.capture = nullptr;
      ++members;
    }
    std::erase(driver().captures, capture);
    capture->ended = true;
    require(!capture->broken, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(members == 1, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);  // Joining a stream back is not modelled.
    *graph = new CUgraph_st{capture->nodes};
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    const Stream& stream = stream_at(handle);
    require(implicit_capture(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = !stream.capture          ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream.capture->broken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return call(__func__, [&] {
    require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    *count = graph->nodes;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { delete graph; });
}
