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
      TOWLINE_ASSERT(request.gating.hook.is_linked() ==
                     (request.gating.behind != nullptr ||
                      (request.gating.waits_for_gpu() && !request.draining() && !request.gating.own_part_over)));
    if (state == gated || state == posted_gated) TOWLINE_ASSERT(request.gated());
    const bool in_bucket = request.as_message() != nullptr && request.as_message()->post_hook.is_linked();
    if (state == posted || state == posted_gated) TOWLINE_ASSERT(in_bucket && request.buffer_users == 0);
    if (state == committed || state == draining) TOWLINE_ASSERT(!in_bucket);
    const CollectiveRequest* running = request.as_running();
    TOWLINE_ASSERT(is_collective(request.kind()) == (running != nullptr) || request.gating.own_part_over);
    const bool may_be_in_doubt = request.kind() == Kind::barrier && request.channel_state().absences.lost_member;
    if (running != nullptr && !may_be_in_doubt)
      TOWLINE_ASSERT(request.draining() == request.channel_state().dooms(running->sequence));

    std::uint32_t open = 0;
    for (const Transfer& transfer : transfers_of(request)) {
      open += transfer.open ? 1 : 0;
      TOWLINE_ASSERT(transfer.open ? !transfer.over() || transfer.bytes == 0 : transfer.chunks == 0 && !transfer.held);
      TOWLINE_ASSERT(!transfer.open || state != draining || transfer.stopped);
      TOWLINE_ASSERT(!request.gated() || transfer.route == Route::undecided);
      TOWLINE_ASSERT(transfer.held == nullptr || transfer.held->taker == &transfer);
    }
    TOWLINE_ASSERT(open == request.buffer_users || request.kind() == Kind::mpi_call);
  });
  TOWLINE_ASSERT(live == lifecycle_.pending);
}

}  // namespace towline
