#include "launches.hpp"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <thread>

namespace gpu {
namespace {

using namespace std::chrono_literals;

constexpr unsigned threads_per_block = 256;
/// A hold's flags are not used again before this many others, by when all its blocks have ended.
constexpr std::size_t flag_count = 4096;

struct Loaded {
  CUfunction hold = nullptr;
  CUfunction fill = nullptr;
  CUfunction count_wrong = nullptr;
  unsigned blocks_that_fill_it = 0;
  kernels::Flags* flags = nullptr;
  std::atomic<std::size_t> holds = 0;
};

Loaded& loaded() {
  static std::mutex mutex;
  static auto& by_context = *new std::map<CUcontext, Loaded>;
  const std::lock_guard lock(mutex);
  return by_context[current_context()];
}

template <class Arguments>
void launch(CUfunction function, unsigned blocks, CUstream stream, Arguments arguments) {
  void* first = &arguments;
  CU(cuLaunchKernel, function, blocks, 1, 1, threads_per_block, 1, 1, 0, stream, &first, nullptr);
}

bool is_one(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string(value) == "1";
}

void wait_for_flag(std::int32_t& flag) {
  while (std::atomic_ref(flag) == 0) std::this_thread::sleep_for(100us);
}

/// Runs each kernel once, and the driver's own for fills and for copies within a GPU.
void warm_up_kernels() {
  const Stream stream;
  const Array source(Memory::device, 1000);
  Array target(Memory::device, 1000);
  const Hold hold(stream.get(), 0ms);
  fill_on(stream.get(), source, 0);
  target.assign_on(stream.get(), source);
  if (count_wrong_on(stream.get(), target, 0) != 0) throw std::runtime_error("the tests' kernels give wrong values");
}

}  // namespace

void load_kernels() {
  Loaded& ours = loaded();
  CUmodule module = nullptr;
  CU(cuModuleLoad, &module, KERNELS_FILE);
  CU(cuModuleGetFunction, &ours.hold, module, "hold");
  CU(cuModuleGetFunction, &ours.fill, module, "fill");
  CU(cuModuleGetFunction, &ours.count_wrong, module, "count_wrong");
  CU(cuMemHostAlloc, reinterpret_cast<void**>(&ours.flags), flag_count * sizeof(kernels::Flags),
     CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);

  CUdevice device = 0;
  int multiprocessors = 0;
  int threads = 0;
  CU(cuCtxGetDevice, &device);
  CU(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  CU(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
  ours.blocks_that_fill_it = multiprocessors * (threads / threads_per_block);
  warm_up_kernels();
}

bool streams_are_independent() {
  return !is_one("CUDA_DEVICE_MAX_CONNECTIONS") && !is_one("CUDA_LAUNCH_BLOCKING") &&
         !is_one("TEST_KERNELS_TAKE_TURNS");
}

// A real driver may block a call where the simulated one does not, and that should cost little time.
Hold::Hold(CUstream stream, Width width)
    : Hold(stream, streams_are_independent() ? (simulated() ? 20'000ms : 3000ms) : 100ms, width) {}

Hold::Hold(CUstream stream, std::chrono::milliseconds at_most, Width width)
    : flags_(loaded().flags[loaded().holds++ % flag_count] = {}) {
  launch(loaded().hold, width == Width::whole_gpu ? loaded().blocks_that_fill_it : 1, stream,
         kernels::Hold{&flags_, std::chrono::nanoseconds(at_most).count()});
}

Hold::~Hold() {
  release();
  wait_for_flag(flags_.over);
}

void Hold::wait_until_begun() const { wait_for_flag(flags_.begun); }

void Hold::release() { std::atomic_ref(flags_.released) = 1; }

bool Hold::over() const { return std::atomic_ref(flags_.over) != 0; }

void fill_on(CUstream stream, const Array& array, int seed) {
  launch(loaded().fill, loaded().blocks_that_fill_it / 2, stream,
         kernels::Pattern{array.all().data(), array.all().size(), seed, nullptr});
}

std::size_t count_wrong_on(CUstream stream, const Array& array, int seed) {
  const Array total(Memory::device, 2);
  CU(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(total.all().data()), 0, 2, stream);
  launch(loaded().count_wrong, loaded().blocks_that_fill_it / 2, stream,
         kernels::Pattern{array.all().data(), array.all().size(), seed,
                          reinterpret_cast<unsigned long long*>(total.all().data())});
  CU(cuStreamSynchronize, stream);
  const Values halves = total.read();
  return static_cast<std::uint32_t>(halves[0]) + (static_cast<std::size_t>(halves[1]) << 32);
}

}  // namespace gpu
