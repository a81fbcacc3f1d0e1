#pragma once

#include <memory>
#include <optional>

#include <c10/core/StreamGuard.h>

namespace towline::pytorch {

/// A scope for an operation's GPU work outside its call, which may come on any thread and at any time. With no GPU it
/// does nothing.
///
/// The backend's own stream is current, so that the work waits behind no kernel of the program or of NCCL. The thread
/// is also exempt from graph captures, or its allocations and waits would invalidate one that the program has begun.
class SideStream {
 public:
  explicit SideStream(std::optional<c10::Device> gpu);
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() = default;

  void synchronize() const;

 private:
  struct RelaxedCapture {
    RelaxedCapture();
    RelaxedCapture(const RelaxedCapture&) = delete;
    RelaxedCapture& operator=(const RelaxedCapture&) = delete;
    ~RelaxedCapture();

    std::optional<int> outer_mode;
  };

  std::unique_ptr<RelaxedCapture> relaxed_;
  c10::OptionalStreamGuard guard_;
};

}  // namespace towline::pytorch
