#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace bench::device {

/// Queues fixed work that keeps every multiprocessor busy for a few microseconds per unit, and moves no memory.
cudaError_t launch_work(cudaStream_t stream, int multiprocessors, std::size_t units);

}  // namespace bench::device
