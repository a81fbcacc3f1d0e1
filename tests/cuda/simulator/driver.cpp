// Initialisation, error texts, and the tests' controls.

#include "driver.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string_view>

namespace simulator {

Driver& driver() {
  static auto* const instance = new Driver;  // Never destroyed: the queues' threads run until the process ends.
  return *instance;
}

void require(bool condition, CUresult error) {
  if (!condition) throw CUresult{error};
}

void undefined_behaviour(const char* what) {
  std::fprintf(stderr, "simulated CUDA driver: undefined behaviour: %s\n", what);
  std::abort();
}

void admit(const char* symbol) {
  Driver& state = driver();
  const std::string_view name = symbol;
  if (state.counts.frees_waiting > 0 &&
      (name.starts_with("cuEvent") || name.starts_with("cuStream") || name.starts_with("cuMemcpy"))) {
    ++state.counts.blocked_calls;
    state.work_done.wait(state.mutex, [&] { return state.counts.frees_waiting == 0; });
    --state.counts.blocked_calls;
  }
  require(state.status == CUDA_SUCCESS, state.status);
  if (state.calls_until_failure > 0 && state.failing_symbol == symbol && --state.calls_until_failure == 0) {
    ++state.counts.injected_faults;
    require(false, state.failing_error);
  }
}

namespace {

unsigned setting(const char* name, unsigned fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const unsigned long value = std::strtoul(text, &end, 10);
  if (end == text || *end != '\0') {
    std::fprintf(stderr, "simulated CUDA driver: %s must be a number, not \"%s\"\n", name, text);
    std::abort();
  }
  return static_cast<unsigned>(value);
}

void deinitialise() {
  const std::lock_guard lock(driver().mutex);
  driver().status = CUDA_ERROR_DEINITIALIZED;
}

struct ErrorText {
  CUresult error;
  const char* name;
  const char* message;
};

#define ERROR_TEXT(error, message) \
  ErrorText { error, #error, message }
constexpr std::array error_texts{
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR_TEXT(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    ERROR_TEXT(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture was not initiated in this stream"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing blocking stream"),
    ERROR_TEXT(CUDA_ERROR_CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture was begun by another thread"),
};
#undef ERROR_TEXT

CUresult look_up(CUresult error, const char* ErrorText::*field, const char** text) {
  const auto* found =
      std::find_if(error_texts.begin(), error_texts.end(), [&](const ErrorText& row) { return row.error == error; });
  *text = found != error_texts.end() ? found->*field : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace
}  // namespace simulator

using namespace simulator;

CUresult cuInit(unsigned flags) {
  Driver& state = driver();
  const std::lock_guard lock(state.mutex);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (state.status != CUDA_ERROR_NOT_INITIALIZED) return state.status;
  state.max_queues = std::max(1U, setting("CUDA_DEVICE_MAX_CONNECTIONS", std::numeric_limits<unsigned>::max()));
  state.launch_blocking = setting("CUDA_LAUNCH_BLOCKING", 0) != 0;
  const char* loading = std::getenv("CUDA_MODULE_LOADING");
  state.eager_loading = loading != nullptr && std::string(loading) == "EAGER";
  state.max_delay_us = setting("SIMULATED_CUDA_DELAY_US", 0);
  state.seed = setting("SIMULATED_CUDA_SEED", 1);
  for (int ordinal = 0; ordinal < device_count; ++ordinal) state.devices[ordinal].primary.device = ordinal;
  std::atexit(deinitialise);  // So exit handlers that were registered earlier find the driver gone.
  return state.status = CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return look_up(error, &ErrorText::name, text); }

CUresult cuGetErrorString(CUresult error, const char** text) { return look_up(error, &ErrorText::message, text); }

void simulator_counts(Counts* counts) {
  const std::lock_guard lock(driver().mutex);
  *counts = driver().counts;
  for (const auto& [handle, stream] : driver().streams) counts->streams += stream.built_in ? 0 : 1;
  counts->events = static_cast<std::int64_t>(driver().events.size());
  for (const Device& device : driver().devices) counts->context_references += device.primary.references;
  for (const auto& [address, allocation] : driver().allocations) {
    const auto bytes = static_cast<std::int64_t>(allocation->bytes);
    if (allocation->kind == Allocation::Kind::pinned) counts->pinned_bytes += bytes;
    if (allocation->kind == Allocation::Kind::registered) counts->registered_bytes += bytes;
  }
}

int simulator_work_queued_on(const void* pointer) {
  const std::lock_guard lock(driver().mutex);
  const auto allocation = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  return allocation ? work_queued_on(*allocation) : 0;
}

void* simulator_bytes_at(const void* pointer) {
  const std::lock_guard lock(driver().mutex);
  const auto allocation = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  return allocation ? allocation->shadow + (static_cast<const std::byte*>(pointer) - allocation->address) : nullptr;
}

void simulator_fail_call(const char* symbol, int nth, CUresult error) {
  const std::lock_guard lock(driver().mutex);
  driver().failing_symbol = symbol;
  driver().failing_error = error;
  driver().calls_until_failure = nth;
}

void simulator_fault_copy(int nth) {
  const std::lock_guard lock(driver().mutex);
  driver().copies_until_fault = nth;
}

void simulator_heal() {
  const std::lock_guard lock(driver().mutex);
  driver().calls_until_failure = 0;
  driver().copies_until_fault = 0;
  for (Device& device : driver().devices) {
    // A poisoned context's work must be dropped, not revived.
    if (device.primary.fault != CUDA_SUCCESS) synchronize_device(device.primary.device);
    device.primary.fault = CUDA_SUCCESS;
  }
}
