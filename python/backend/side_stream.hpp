#pragma once

#include <optional>

#include <c10/core/StreamGuard.h>

namespace towline::pytorch {

/// A scope for the GPU work that ends an operation, which may come on any thread and at any time. With no GPU it does
/// nothing.
///
/// A stream of torch's pool is current, so that the work does not wait behind the program's later kernels. The thread
/// is also exempt from graph captures, or its allocations and waits would invalidate one that the program has begun.
class SideStream {
 public:
  explicit SideStream(std::optional<c10::Device> gpu);
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream();

  void synchronize() const;

 private:
  c10::OptionalStreamGuard guard_;
  std::optional<int> outer_capture_mode_;
};

}  // namespace towline::pytorch
