#include "gpu.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include <towline/towline.hpp>

#include "local_rank.hpp"
#include "pattern.hpp"

// Calls a driver function, by the versioned name that cuda.h gives it, and throws if it fails.
#define DRIVER(function, ...) DRIVER_EXPANDED(function, __VA_ARGS__)
#define DRIVER_EXPANDED(function, ...) check(#function, find<decltype(function)>(#function)(__VA_ARGS__))

namespace info {
namespace {

using namespace std::chrono_literals;

template <class Function>
Function* find(const std::string& name) {
  // It stays loaded, as the driver keeps threads of its own.
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) throw std::runtime_error("no CUDA driver (libcuda.so.1)");
  void* function = dlsym(driver, name.c_str());
  if (function == nullptr) throw std::runtime_error("the CUDA driver lacks " + name);
  return reinterpret_cast<Function*>(function);
}

void check(const std::string& call, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  const bool known = find<decltype(cuGetErrorString)>("cuGetErrorString")(result, &text) == CUDA_SUCCESS;
  throw std::runtime_error(call + " failed: " + (known ? text : "error " + std::to_string(result)));
}

int count_gpus() {
  int count = 0;
  DRIVER(cuInit, 0);
  DRIVER(cuDeviceGetCount, &count);
  if (count == 0) throw std::runtime_error("the CUDA driver finds none");
  return count;
}

class DeviceFloats {
 public:
  explicit DeviceFloats(std::size_t count) : host_(count) { DRIVER(cuMemAlloc, &address_, bytes()); }
  DeviceFloats(const DeviceFloats&) = delete;
  ~DeviceFloats() {
    try {
      DRIVER(cuMemFree, address_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "towline-info: %s\n", error.what());
    }
  }

  [[nodiscard]] towline::Buffer<float> buffer() const { return {reinterpret_cast<float*>(address_), host_.size()}; }

  void fill(bench::Pattern pattern) {
    pattern.fill(host_);
    copy(address_, reinterpret_cast<CUdeviceptr>(host_.data()));
  }

  void expect(bench::Pattern pattern) {
    copy(reinterpret_cast<CUdeviceptr>(host_.data()), address_);
    if (pattern.count_wrong(host_) > 0) throw std::runtime_error("values arrived wrong in direct mode: leave it off");
  }

 private:
  [[nodiscard]] std::size_t bytes() const { return host_.size() * sizeof(float); }

  void copy(CUdeviceptr to, CUdeviceptr from) {
    DRIVER(cuMemcpyAsync, to, from, bytes(), nullptr);
    DRIVER(cuStreamSynchronize, nullptr);
  }

  std::vector<float> host_;
  CUdeviceptr address_ = 0;
};

/// Passes device memory round the ring, and broadcasts it.
void move_device_memory(const towline::Comm& world, std::size_t count) {
  const int previous = (world.rank() + world.size() - 1) % world.size();
  const towline::Options options{.timeout = 30s};
  DeviceFloats out(count);
  DeviceFloats in(count);
  out.fill(bench::Pattern::of_rank(world.rank()));
  in.fill(bench::Pattern::blank());
  towline::when_all(world.recv(in.buffer(), previous, options),
                    world.send(out.buffer(), (world.rank() + 1) % world.size(), options))
      .get();
  in.expect(bench::Pattern::of_rank(previous));
  world.broadcast(out.buffer(), 0, options).get();
  out.expect(bench::Pattern::of_rank(0));
}

}  // namespace

std::string describe_gpus() {
  try {
    const int count = count_gpus();
    int version = 0;
    CUdevice first = 0;
    std::array<char, 256> name{};
    DRIVER(cuDriverGetVersion, &version);
    DRIVER(cuDeviceGet, &first, 0);
    DRIVER(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, first);
    return std::to_string(count) + " GPU(s), the first " + name.data() + ", driver for CUDA " +
           std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  } catch (const std::runtime_error& error) {
    return std::string("no GPU: ") + error.what();
  }
}

void probe_direct() {
  // Open MPI's transport for CUDA drops out unless a context is current as it starts. This one stays until exit.
  CUdevice device = 0;
  CUcontext context = nullptr;
  const int ordinal = bench::local_rank() % count_gpus();
  DRIVER(cuDeviceGet, &device, ordinal);
  DRIVER(cuDevicePrimaryCtxRetain, &context, device);
  DRIVER(cuCtxPushCurrent, context);

  const towline::Runtime runtime({.cuda_direct = true});
  const towline::Comm world = runtime.world();
  if (!runtime.config().cuda || !runtime.config().cuda_direct) {
    throw std::runtime_error("TOWLINE_CUDA or TOWLINE_CUDA_DIRECT switches direct mode off: unset it for the probe");
  }
  if (world.size() < 2)
    throw std::runtime_error("--probe-direct needs two ranks or more: use the launch line of your job");
  if (world.rank() == 0)
    std::puts("Handing device pointers to MPI. If this job crashes now, leave TOWLINE_CUDA_DIRECT off.");
  world.barrier().get();
  // MPI has other protocols for other sizes.
  for (const std::size_t count : {1, 1 << 12, 1 << 16, 1 << 22}) move_device_memory(world, count);
  const towline::Counters counters = runtime.counters();
  if (counters.bytes_staged >= counters.bytes_received)
    throw std::runtime_error("the data was staged, so nothing was probed");
  world.barrier().get();
  if (world.rank() == 0) std::puts("Direct mode works with this launch line. TOWLINE_CUDA_DIRECT=1 switches it on.");
}

}  // namespace info
