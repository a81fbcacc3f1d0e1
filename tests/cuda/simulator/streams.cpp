// Streams and events.

#include "driver.hpp"

namespace simulator {
namespace {

CUstream make_stream(Context& context, bool blocking, bool built_in) {
  auto* const handle = new_handle<CUstream>();
  Stream& stream = driver().streams[handle];
  stream.context = &context;
  stream.queue = &pick_queue(context.device);
  stream.blocking = blocking;
  stream.built_in = built_in;
  ++stream.queue->streams;
  return handle;
}

bool is_built_in(CUstream handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

Stream& created_stream_at(CUstream handle) {
  const auto found = driver().streams.find(handle);
  if (found == driver().streams.end()) undefined_behaviour("a stream was used that does not exist, or no longer does");
  return found->second;
}

Event& event_at(CUevent handle) {
  require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
  const auto found = driver().events.find(handle);
  if (found == driver().events.end()) undefined_behaviour("an event was used that does not exist, or no longer does");
  require_healthy(*found->second.context);
  return found->second;
}

/// What a query or a wait on the host looks at.
struct Progress {
  const Context& context;
  Mark mark;

  [[nodiscard]] CUresult query() const { return reached(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }
  [[nodiscard]] CUresult wait() const {
    ++driver().counts.stream_syncs;
    wait_for(mark);
    return context.fault;
  }
};

Progress progress_of(CUstream handle) {
  Stream& stream = stream_at(handle);
  if (stream.capture) break_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require_no_capture();
  require_no_implicit_capture(stream);
  if (&stream == stream.context->legacy) {
    // The legacy stream is idle only when the blocking streams are.
    for (const auto& [other_handle, other] : driver().streams) {
      if (other.context != stream.context || !other.blocking || reached(other.last)) continue;
      enqueue(stream, {});
      break;
    }
  }
  return {*stream.context, stream.last};
}

Progress progress_of(CUevent handle) {
  const Event& event = event_at(handle);
  if (event.capture) break_capture(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  require_no_capture();
  return {*event.context, event.mark};
}

}  // namespace

Stream& stream_at(CUstream handle) {
  if (!is_built_in(handle)) {
    Stream& stream = created_stream_at(handle);
    require_healthy(*stream.context);
    return stream;
  }
  Context& context = current_context();
  Stream*& stream = handle == CU_STREAM_PER_THREAD ? context.per_thread[std::this_thread::get_id()] : context.legacy;
  if (stream == nullptr) stream = &created_stream_at(make_stream(context, true, true));
  return *stream;
}

}  // namespace simulator

using namespace simulator;

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    *handle = make_stream(current_context(), flags == CU_STREAM_DEFAULT, false);
    ++driver().counts.streams_made;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&] {
    require(!is_built_in(handle), CUDA_ERROR_INVALID_HANDLE);
    const Stream& stream = created_stream_at(handle);
    if (stream.capture) undefined_behaviour("a stream was destroyed while it was capturing");
    const CUresult fault = stream.context->fault;
    --stream.queue->streams;
    driver().streams.erase(handle);  // Its queued work still runs.
    return fault;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return call(__func__, [&] { *context = reinterpret_cast<CUcontext>(stream_at(handle).context); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] { return progress_of(handle).query(); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] { return progress_of(handle).wait(); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  return call(__func__, [&] {
    current_context();
    require(flags == 0, CUDA_ERROR_INVALID_VALUE);
    Stream& stream = stream_at(handle);
    const Event& event = event_at(event_handle);
    if (event.capture) {
      require(!event.capture->ended, CUDA_ERROR_INVALID_VALUE);
      stream.capture = event.capture;  // Waiting for a captured event draws the stream into the capture.
    } else if (stream.capture && event.mark) {
      break_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    } else {
      enqueue(stream, {.after = {event.mark}});
    }
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return call(__func__, [&] {
    current_context();
    launch(stream_at(handle), {.run = [=] { function(argument); }});
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(__func__, [&] {
    Context& context = current_context();
    const unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    require((flags & ~known) == 0, CUDA_ERROR_INVALID_VALUE);
    *handle = new_handle<CUevent>();
    driver().events[*handle].context = &context;
    ++driver().counts.events_made;
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return call(__func__, [&] {
    require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
    const auto event = driver().events.extract(handle);
    if (!event) undefined_behaviour("an event was destroyed that does not exist, or no longer does");
    return event.mapped().context->fault;
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, [&] {
    current_context();
    Event& event = event_at(handle);
    Stream& stream = stream_at(stream_handle);
    require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE);
    enqueue(stream, {});
    event.capture = stream.capture;
    event.mark = stream.last;
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] { return progress_of(handle).query(); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] { return progress_of(handle).wait(); });
}
