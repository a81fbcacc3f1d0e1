#pragma once

#include "progress/request/lifecycle.hpp"
#include "progress/transport/outbox.hpp"

namespace towline {

/// The lowest parts of an engine, which all that handle requests use. Those derive from it, and so their constructors
/// name only the collaborators that are particular to them.
class Foundation {
 public:
  Foundation(Context& context, Peers& peers, Outbox& outbox, Channels& channels, Lifecycle& lifecycle)
      : context_(context), peers_(peers), outbox_(outbox), channels_(channels), lifecycle_(lifecycle) {}

 protected:
  Context& context_;
  Peers& peers_;
  Outbox& outbox_;
  Channels& channels_;
  Lifecycle& lifecycle_;
};

}  // namespace towline
