// Kernels. No module can be loaded, so the tests' kernels have twins here, which are found by name.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string_view>

#include "../kernels.hpp"
#include "driver.hpp"

namespace simulator {
namespace {

/// Takes a copy of the launch's arguments, and gives what is to run.
using Twin = std::function<void()> (*)(void* arguments);

template <class T>
T* on_host(T* pointer) {
  const auto allocation = allocation_at(reinterpret_cast<CUdeviceptr>(pointer));
  if (!allocation) undefined_behaviour("a kernel was given pageable memory");
  return reinterpret_cast<T*>(allocation->shadow + (reinterpret_cast<std::byte*>(pointer) - allocation->address));
}

std::function<void()> hold(void* arguments) {
  const auto& given = *static_cast<kernels::Hold*>(arguments);
  return [flags = on_host(given.flags), span = std::chrono::nanoseconds(given.nanoseconds)] {
    const auto deadline = std::chrono::steady_clock::now() + span;
    std::atomic_ref(flags->begun) = 1;
    while (std::atomic_ref(flags->released) == 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    std::atomic_ref(flags->over) = 1;
  };
}

std::function<void()> fill(void* arguments) {
  const auto& given = *static_cast<kernels::Pattern*>(arguments);
  return [given, data = on_host(given.data)] {
    for (std::size_t i = 0; i < given.count; ++i) data[i] = kernels::value_at(given.seed, i);
  };
}

std::function<void()> count_wrong(void* arguments) {
  const auto& given = *static_cast<kernels::Pattern*>(arguments);
  return [given, data = on_host(given.data), wrong = on_host(given.wrong)] {
    for (std::size_t i = 0; i < given.count; ++i) *wrong += data[i] != kernels::value_at(given.seed, i) ? 1 : 0;
  };
}

struct NamedTwin {
  std::string_view name;
  Twin twin;
};
constexpr std::array<NamedTwin, 3> twins{{{"hold", hold}, {"fill", fill}, {"count_wrong", count_wrong}}};

}  // namespace
}  // namespace simulator

using namespace simulator;

CUresult cuModuleLoad(CUmodule* module, const char* /*path*/) {
  return call(__func__, [&] {
    synchronize_device(current_context().device);
    *module = new_handle<CUmodule>();
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  return call(__func__, [&] {
    const auto* found =
        std::find_if(twins.begin(), twins.end(), [&](const NamedTwin& each) { return each.name == name; });
    require(found != twins.end(), CUDA_ERROR_NOT_FOUND);
    *function = reinterpret_cast<CUfunction>(found->twin);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream stream, void** arguments, void**) {
  return call(__func__, [&] {
    ++driver().counts.kernel_launches;
    require(function != nullptr && stream_at(stream).context == &current_context(), CUDA_ERROR_INVALID_HANDLE);
    // This is the worst that lazy loading may do.
    const bool is_first = current_context().loaded.insert(function).second;
    if (is_first && !driver().eager_loading) synchronize_device(current_context().device);
    launch(stream_at(stream), {.run = reinterpret_cast<Twin>(function)(arguments[0]),
                               .is_kernel = true,
                               .fills_gpu = blocks * threads >= multiprocessors * threads_per_multiprocessor});
  });
}
