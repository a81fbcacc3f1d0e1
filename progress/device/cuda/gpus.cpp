#include "progress/device/cuda/gpus.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <shared_mutex>
#include <string>

#include <towline/error.hpp>

#include "progress/base/threads.hpp"
#include "progress/device/cuda/broken.hpp"
#include "progress/device/cuda/gpu.hpp"
#include "progress/device/cuda/host_memory.hpp"

namespace towline {
namespace {

using cuda::Broken;
using cuda::driver;
using cuda::Gpu;

/// Whether the result means that the program has not started CUDA, or cannot.
bool cuda_unused(CUresult result) {
  return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
}

/// These handles mean a stream of whichever context is current.
bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

}  // namespace

class Gpus::Loaded {
 public:
  Loaded(const Config& config, const Log& log, std::vector<SharedRange> slots)
      : config_(config), log_(log), pinned_(config.pinned_bytes, std::move(slots)) {}
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;

  ~Loaded() {
    for (auto& [context, gpu] : gpus_) {
      const CUresult pushed = driver()->cuCtxPushCurrent(context);
      cuda::check_release(pushed, "cuCtxPushCurrent");
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      TOWLINE_CUDA_RELEASE(cuThreadExchangeStreamCaptureMode, &mode);
      if (gpu.get() == pinned_owner_) pinned_.free();
      gpu.reset();
      TOWLINE_CUDA_RELEASE(cuThreadExchangeStreamCaptureMode, &mode);
      CUcontext popped = nullptr;
      if (pushed == CUDA_SUCCESS) TOWLINE_CUDA_RELEASE(cuCtxPopCurrent, &popped);
    }
    for (const auto& [device, context] : primaries_) TOWLINE_CUDA_RELEASE(cuDevicePrimaryCtxRelease, device);
  }

  void abandon() {
    const std::shared_lock lock(tables_);
    for (const auto& [context, gpu] : gpus_) gpu->abandon();
  }

  /// The stand-in GPU for a driver's error. Other errors are the caller's own, and are thrown again.
  Broken& broken_by(const Error& error) {
    if (error.code() != Errc::cuda) throw error;
    const std::lock_guard lock(tables_);
    return broken_.try_emplace(error.what(), error.what()).first->second;
  }

  Device* locate(const void* pointer, std::size_t bytes) {
    unsigned type = 0;
    unsigned managed = 0;
    CUcontext context = nullptr;
    int ordinal = 0;
    CUdeviceptr start = 0;
    std::size_t allocated = 0;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, 6> values{&type, &managed, &context, &ordinal, &start, &allocated};
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    const CUresult result = driver()->cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
    if (cuda_unused(result) || (result != CUDA_SUCCESS && cuda::is_surely_host_memory(pointer))) return nullptr;
    cuda::check(result, "cuPointerGetAttributes");
    if (type != CU_MEMORYTYPE_DEVICE && managed == 0) return nullptr;

    // Memory with no context may be mapped across several ranges, so its end is not known.
    if (const std::size_t room = start + allocated - address; context != nullptr && allocated > 0 && bytes > room) {
      throw Error(Errc::invalid_argument, "a device buffer has " + std::to_string(bytes) +
                                              " bytes, but its allocation ends after " + std::to_string(room));
    }

    // Pool and virtual-memory allocations belong to a device, but to no context.
    Gpu& gpu = gpu_of(context != nullptr ? context : primary_of(std::max(ordinal, 0)));
    if (!pinned_.ready()) set_up_pinned(gpu);
    return &gpu;
  }

  std::array<GatePtr, 3> capture(After after, Device* in, Device* out) {
    std::array<Gpu*, 3> gpus{static_cast<Gpu*>(in), static_cast<Gpu*>(out)};
    auto* stream = static_cast<CUstream>(after.handle());
    if (after.kind() == After::Kind::event) return {capture_event(static_cast<CUevent>(after.handle()), gpus)};

    if (!is_default(stream)) {
      CUcontext context = nullptr;
      TOWLINE_CUDA(cuStreamGetCtx, stream, &context);
      gpus = {&gpu_of(context)};
    } else if (after.kind() == After::Kind::stream) {
      // To CUDA the handle means the current context's stream; the caller may well mean the buffers'. Wait for both.
      gpus[2] = current_gpu(in == nullptr && out == nullptr);
    }

    std::array<GatePtr, 3> gates;
    auto* next = gates.begin();
    for (auto* gpu = gpus.begin(); gpu != gpus.end(); ++gpu) {
      if (*gpu == nullptr || std::find(gpus.begin(), gpu, *gpu) != gpu) continue;
      const cuda::InContext scope((*gpu)->context());
      *next++ = (*gpu)->after_stream(stream);
    }
    return gates;
  }

 private:
  GatePtr capture_event(CUevent event, const std::array<Gpu*, 3>& buffers) {
    // Any context will do, since a stream can wait for an event of another.
    Gpu* gpu = buffers[0] != nullptr ? buffers[0] : (buffers[1] != nullptr ? buffers[1] : current_gpu(true));
    if (gpu == nullptr) throw Error(Errc::cuda, "`after` names an event, but no CUDA context is in use");
    const cuda::InContext scope(gpu->context());
    return cuda::complete(driver()->cuEventQuery(event), "cuEventQuery") ? nullptr : gpu->after_event(event);
  }

  /// The GPU of this thread's context. If it has none and `or_any` is set, the first GPU that the program has used.
  Gpu* current_gpu(bool or_any) {
    CUcontext context = nullptr;
    const CUresult result = driver()->cuCtxGetCurrent(&context);
    if (cuda_unused(result)) return nullptr;
    cuda::check(result, "cuCtxGetCurrent");
    if (context != nullptr) return &gpu_of(context);
    if (!or_any) return nullptr;

    int count = 0;
    TOWLINE_CUDA(cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      if (primary_flags(device_at(ordinal))) return &gpu_of(primary_of(ordinal));
    }
    return nullptr;
  }

  static CUdevice device_at(int ordinal) {
    CUdevice device = 0;
    TOWLINE_CUDA(cuDeviceGet, &device, ordinal);
    return device;
  }

  /// Nothing if the device's primary context is not active.
  static std::optional<unsigned> primary_flags(CUdevice device) {
    unsigned flags = 0;
    int active = 0;
    TOWLINE_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active);
    return active != 0 ? std::optional(flags) : std::nullopt;
  }

  CUcontext primary_of(int ordinal) {
    const CUdevice device = device_at(ordinal);
    if (const std::shared_lock lock(tables_); primaries_.contains(device)) return primaries_.at(device);
    const std::lock_guard lock(setting_up_);
    return retain_primary(device);
  }

  /// With `setting_up_` locked.
  CUcontext retain_primary(CUdevice device) {
    if (!primaries_.contains(device)) {
      CUcontext context = nullptr;
      TOWLINE_CUDA(cuDevicePrimaryCtxRetain, &context, device);
      const std::lock_guard lock(tables_);
      primaries_.emplace(device, context);
    }
    return primaries_.at(device);
  }

  Gpu& gpu_of(CUcontext context) {
    if (const std::shared_lock lock(tables_); gpus_.contains(context)) return *gpus_.at(context);
    const std::lock_guard lock(setting_up_);
    if (gpus_.contains(context)) return *gpus_.at(context);

    const cuda::InContext scope(context);
    CUdevice device = 0;
    TOWLINE_CUDA(cuCtxGetDevice, &device);
    // Retained so that the context outlives what we make in it.
    if (const auto flags = primary_flags(device); flags && retain_primary(device) == context) warn_of_spinning(*flags);
    auto gpu = std::make_unique<Gpu>(context, config_, pinned_);
    log_.write(LogLevel::info,
               "using GPU " + std::to_string(device) + ": device data is " +
                   (config_.cuda_direct ? "direct to MPI, except for reductions" : "staged through pinned memory"));
    const std::lock_guard tables(tables_);
    return *gpus_.emplace(context, std::move(gpu)).first->second;
  }

  /// With `setting_up_` locked. The flags are the program's to choose, so they stay as they are.
  void warn_of_spinning(unsigned flags) {
    const unsigned waiting = flags & CU_CTX_SCHED_MASK;
    if ((waiting != CU_CTX_SCHED_AUTO && waiting != CU_CTX_SCHED_SPIN) || !has_one_cpu()) return;
    if (std::exchange(warned_of_spinning_, true)) return;
    log_.write(
        LogLevel::warning,
        "this rank has one CPU, and a thread that waits for the GPU spins on it, which slows transfers. Give the "
        "rank two (mpirun --map-by slot:PE=2, srun --cpus-per-task=2), or call "
        "cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync)");
  }

  void set_up_pinned(Gpu& gpu) {
    const std::lock_guard lock(setting_up_);
    if (pinned_.ready()) return;
    const cuda::InContext scope(gpu.context());
    pinned_.set_up(log_);
    pinned_owner_ = &gpu;
  }

  const Config& config_;
  const Log& log_;
  cuda::Pinned pinned_;
  Gpu* pinned_owner_ = nullptr;
  bool warned_of_spinning_ = false;
  std::mutex setting_up_;     ///< Locked through slow driver calls, by whoever adds to the tables.
  std::shared_mutex tables_;  ///< Locked only to read or insert, so that one GPU's set-up does not delay another's use.
  std::map<CUcontext, std::unique_ptr<Gpu>> gpus_;
  std::map<CUdevice, CUcontext> primaries_;
  std::map<std::string, Broken> broken_;  ///< By message, of which the driver has few.
};

Gpus::Gpus(const Config& config, const Log& log, std::vector<SharedRange> slots) {
  if (has_driver(config)) loaded_ = std::make_unique<Loaded>(config, log, std::move(slots));
}

Gpus::~Gpus() = default;

bool Gpus::has_driver(const Config& config) { return config.cuda && driver() != nullptr; }

void Gpus::abandon() {
  if (loaded_) loaded_->abandon();
}

Memory Gpus::locate(const void* pointer, std::size_t bytes) {
  auto* const address = static_cast<std::byte*>(const_cast<void*>(pointer));
  try {
    return {address, loaded_ ? loaded_->locate(pointer, bytes) : nullptr};
  } catch (const Error& error) {
    return {address, &loaded_->broken_by(error)};
  }
}

std::array<GatePtr, 3> Gpus::capture(After after, Memory in, Memory out) {
  for (Device* device : {in.device, out.device}) {
    if (auto* broken = dynamic_cast<Broken*>(device)) return {GatePtr(broken)};
  }
  const bool on_host = in.device == nullptr && out.device == nullptr;
  if (after.kind() == After::Kind::nothing || (after.kind() == After::Kind::automatic && on_host)) return {};
  try {
    if (loaded_) return loaded_->capture(after, in.device, out.device);
  } catch (const Error& error) {
    return {GatePtr(&loaded_->broken_by(error))};
  }
  if (after.kind() == After::Kind::stream && is_default(static_cast<CUstream>(after.handle()))) return {};
  throw Error(Errc::cuda, "`after` names a stream or an event, but there is no CUDA driver, or TOWLINE_CUDA is false");
}

}  // namespace towline
