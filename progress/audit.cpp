// The assertions that cost a walk over all the requests. The simulation and the builds without NDEBUG run them.

#include "progress/engine.hpp"

namespace towline {

void Engine::audit() const {
  TOWLINE_ASSERT(lifecycle_.faults.empty() && lifecycle_.awake.empty());
  std::uint64_t live = 0;
  channels_.each_request([&](const Request& request) {
    using enum RequestState;
    ++live;
    const RequestState state = request.state();  // Once, since `cancel` may change it.
    TOWLINE_ASSERT(state != queued && state != cancelled_in_queue && state != done);
    if (state != cancelled)
      TOWLINE_ASSERT(
          request.gate_hook.is_linked() ==
          (request.behind != nullptr || (request.waits_for_gpu() && !request.draining() && !request.trails)));
    if (state == gated || state == posted_gated) TOWLINE_ASSERT(request.gated());
    if (state == posted || state == posted_gated) TOWLINE_ASSERT(request.post_hook.is_linked() && request.open == 0);
    if (state == committed || state == draining) TOWLINE_ASSERT(!request.post_hook.is_linked());
    TOWLINE_ASSERT(is_collective(request.kind()) == (request.run != nullptr) || request.trails);
    if (request.run != nullptr) TOWLINE_ASSERT(request.draining() == request.channel_state().dooms(request.sequence));

    std::uint32_t open = 0;
    for (const Transfer& transfer :
         request.run != nullptr ? std::span<const Transfer>(request.run->transfers) : std::span(&request.transfer, 1)) {
      open += transfer.open ? 1 : 0;
      TOWLINE_ASSERT(transfer.open ? !transfer.over() || transfer.bytes == 0 : transfer.chunks == 0 && !transfer.held);
      TOWLINE_ASSERT(!transfer.open || state != draining || transfer.stopped);
      TOWLINE_ASSERT(!request.gated() || transfer.route == Route::undecided);
      TOWLINE_ASSERT(transfer.held == nullptr || transfer.held->taker == &transfer);
    }
    TOWLINE_ASSERT(open == request.open || request.kind() == Kind::mpi_call);
  });
  TOWLINE_ASSERT(live == lifecycle_.pending);
}

}  // namespace towline
