// The rules of the driver that the other tests lean on. On the simulator these check the model, and on a real driver
// they check that it is the right model.

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <thread>

#include <towline/runtime.hpp>

#include "launches.hpp"
#include "support/catch.hpp"

namespace {

using namespace std::chrono_literals;
using gpu::Array;
using gpu::Hold;
using gpu::Memory;

/// Whether work that is queued on `stream` now waits for `hold`.
bool waits_for(const Hold& hold, CUstream stream) {
  const gpu::Event event(stream);
  std::this_thread::sleep_for(20ms);
  return DRIVER(cuEventQuery)(event.get()) == CUDA_ERROR_NOT_READY || hold.over();
}

}  // namespace

// It comes first, so that no other case has launched a kernel.
TEST_CASE("no kernel of the tests waits to be loaded while another runs", "[driver]") {
  const gpu::Use use;
  const gpu::Stream held;
  const gpu::Stream stream;
  const Array data(Memory::device, 1000);
  {
    const Hold hold(held.get());
    gpu::fill_on(stream.get(), data, 3);
    CU(cuStreamSynchronize, stream.get());
    if (gpu::streams_are_independent()) REQUIRE_FALSE(hold.over());
  }
  REQUIRE(gpu::count_wrong_on(stream.get(), data, 3) == 0);
}

TEST_CASE("the host cannot read device memory", "[driver]") {
  const gpu::Use use;
  std::array<int, 2> pipe_ends{};
  REQUIRE(pipe2(pipe_ends.data(), O_CLOEXEC) == 0);
  for (const Memory memory : {Memory::pinned, Memory::device, Memory::pool, Memory::mapped}) {
    INFO(name_of(memory));
    const Array array(memory, gpu::pattern(0, 1));
    // The kernel reports the fault that a plain read would die of.
    REQUIRE(write(pipe_ends[1], array.all().data(), 1) == (memory == Memory::pinned ? 1 : -1));
  }
  for (const int end : pipe_ends) close(end);
}

TEST_CASE("managed memory is the only readable kind that is mapped from nvidia-uvm", "[driver]") {
  const gpu::Use use;
  for (const Memory memory : {Memory::pageable, Memory::pinned, Memory::managed}) {
    const Array array(memory, gpu::pattern(0, 1));
    const auto address = reinterpret_cast<std::uintptr_t>(array.all().data());
    std::ifstream maps("/proc/self/maps");
    std::string line;
    for (std::uintptr_t end = 0; end <= address && std::getline(maps, line);)
      end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    INFO(name_of(memory) << " memory lies in " << line);
    REQUIRE((line.find("nvidia-uvm") != std::string::npos) == (memory == Memory::managed));
  }
}

TEST_CASE("a kernel finds what another has written, and counts what differs", "[driver][probe]") {
  const gpu::Use use;
  const gpu::Stream stream;
  Array data(Memory::device, 100'001);
  gpu::fill_on(stream.get(), data, 3);
  REQUIRE(gpu::count_wrong_on(stream.get(), data, 3) == 0);
  REQUIRE(gpu::difference(data.read(), gpu::pattern(3, 100'001)) == "none");
  data.write({-1, -1}, 99'999);
  REQUIRE(gpu::count_wrong_on(stream.get(), data, 3) == 2);
}

TEST_CASE("pool and mapped memory have a device but no context", "[driver]") {
  const gpu::Use use(gpu::second_device());
  for (const Memory memory : gpu::every_memory) {
    INFO(name_of(memory));
    const Array array(memory, 10);
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 99;
    CUcontext context = nullptr;
    int device = -1;
    std::array<void*, 3> results{&type, &context, &device};
    CU(cuPointerGetAttributes, 3, attributes.data(), results.data(), reinterpret_cast<CUdeviceptr>(array.all().data()));

    const bool has_context = memory == Memory::pinned || memory == Memory::device || memory == Memory::managed;
    REQUIRE(context == (has_context ? gpu::current_context() : nullptr));
    REQUIRE((type == 0) == (memory == Memory::pageable));
    REQUIRE((type == CU_MEMORYTYPE_HOST) == (memory == Memory::pinned));
    if (memory != Memory::pageable) REQUIRE(device == gpu::second_device());
  }
}

TEST_CASE("a copy reads its source when it runs", "[driver]") {
  const gpu::Use use;
  const gpu::Stream stream;
  Array source(Memory::pinned, gpu::pattern(1, 1 << 16));
  Array target(Memory::device, 1 << 16);
  Hold hold(stream.get(), 60s);
  target.assign_on(stream.get(), source);
  source.write(gpu::pattern(2, 1 << 16));
  hold.release();
  CU(cuStreamSynchronize, stream.get());
  REQUIRE(gpu::difference(target.read(), source.read()) == "none");
}

TEST_CASE("the legacy stream and blocking streams wait for each other", "[driver]") {
  const gpu::Use use;
  const gpu::Stream blocking(CU_STREAM_DEFAULT);
  const gpu::Stream non_blocking;
  for (CUstream other : {blocking.get(), CU_STREAM_PER_THREAD}) {
    REQUIRE(waits_for(Hold(other), CU_STREAM_LEGACY));
    REQUIRE(waits_for(Hold(CU_STREAM_LEGACY), other));
  }
  const Hold hold(CU_STREAM_LEGACY);
  const gpu::Event event(non_blocking.get());
  CU(cuEventSynchronize, event.get());
  if (gpu::simulated() || gpu::streams_are_independent()) REQUIRE(hold.over() != gpu::streams_are_independent());
}

TEST_CASE("recording an event again replaces it, but not for a stream that already waits", "[driver]") {
  const gpu::Use use;
  const gpu::Stream held;
  const gpu::Stream idle;
  const gpu::Stream waiting;
  const gpu::Event event;
  REQUIRE(DRIVER(cuEventQuery)(event.get()) == CUDA_SUCCESS);

  const Hold hold(held.get());
  CU(cuEventRecord, event.get(), held.get());
  CU(cuStreamWaitEvent, waiting.get(), event.get(), 0);
  CU(cuEventRecord, event.get(), idle.get());
  CU(cuEventSynchronize, event.get());
  if (gpu::streams_are_independent()) REQUIRE_FALSE(hold.over());
  REQUIRE(waits_for(hold, waiting.get()));
}

TEST_CASE("an event cannot be recorded on a stream of another context", "[driver]") {
  const gpu::Use use;
  const gpu::Event event;
  const gpu::CreatedContext other;
  const gpu::Stream stream;
  REQUIRE(DRIVER(cuEventRecord)(event.get(), stream.get()) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE("a query from another thread breaks a capture unless that thread is relaxed", "[driver]") {
  const gpu::Use use;
  const gpu::Stream stream;
  const gpu::Event event(stream.get());
  CU(cuEventSynchronize, event.get());
  const auto query_in = [&](CUstreamCaptureMode mode) {
    const gpu::Use selected;
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    return DRIVER(cuEventQuery)(event.get());
  };

  gpu::Capture capture(stream.get());
  REQUIRE(std::async(std::launch::async, query_in, CU_STREAM_CAPTURE_MODE_RELAXED).get() == CUDA_SUCCESS);
  REQUIRE(std::async(std::launch::async, query_in, CU_STREAM_CAPTURE_MODE_GLOBAL).get() ==
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE_THROWS(capture.end());
  if (gpu::simulated()) REQUIRE(gpu::counts().broken_captures == 1);
}

TEST_CASE("the ranks of a host take its GPUs in turn", "[device]") {
  const gpu::Use use;
  int count = 0;
  CUdevice used = -1;
  CU(cuDeviceGetCount, &count);
  CU(cuCtxGetDevice, &used);
  const towline::Runtime runtime;
  // The tests' ranks are all on one machine.
  REQUIRE(used == runtime.world().rank() % count);
}
