#pragma once

#include <functional>
#include <memory>

#include "progress/base/context.hpp"
#include "progress/transport/remote_transport.hpp"
#include "progress/transport/shm/segment.hpp"

namespace towline {

/// What start-up has found out about the job.
struct Launch {
  /// The progress thread calls it once.
  std::function<std::unique_ptr<RemoteTransport>(Context&)> make_transport;
  int rank;
  bool joined;  ///< As in `Context`, like the next two.
  std::span<const int> hosts;
  std::span<const ProcessId> processes;
  const shm::Node& node;
  bool oversubscribed;  ///< More ranks than cores share this rank's cores.
};

}  // namespace towline
