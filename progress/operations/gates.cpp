#include "progress/operations/gates.hpp"

#include "progress/request/chain.hpp"
#include "progress/request/report.hpp"

namespace towline {

void Gates::line_up(Request& request) {
  if (request.gating.behind != nullptr) return request.gating.behind->gating.followers.push_back(request.gating);
  if (request.gating.waits_for_gpu() && !request.draining() && !request.gating.own_part_over)
    fresh_.push_back(request.gating);
}

void Gates::watch(Request& request) {
  line_up(request);
  if (!request.gating.follows) return;
  request.gating.follows->request = &request;
  if (request.gating.follows->arrived) due_.push_back(request.gating.follows);
}

void Gates::notice(std::shared_ptr<Signal> signal) {
  signal->arrived = true;
  if (signal->request != nullptr) due_.push_back(std::move(signal));
}

void Gates::take_signals() {
  for (const std::shared_ptr<Signal>& signal : due_) {
    Request* request = signal->request;
    if (request == nullptr || request->draining() || request->gating.own_part_over) continue;
    if (signal->failure) {
      // A receive behind an operation that was given up is likely to be tried again, so its sender goes on waiting.
      const Errc code = signal->failure->code;
      const bool given_up = signal->operation && (code == Errc::cancelled || code == Errc::timeout);
      const Error cause(code, signal->failure->text);
      if (given_up || request->signature.rank == any_source) {
        lifecycle_.fail(*request, cause);
      } else {
        fail(*request, cause);
      }
    } else {
      request->gating.follows.reset();
      go_on(*request);
    }
  }
  due_.clear();
}

void Gates::release_followers(Request& ended) {
  while (!ended.gating.followers.empty()) {
    Request& next = Request::of(take_front(ended.gating.followers));
    next.gating.behind = overlaps_.next_after(ended, next);
    line_up(next);
    if (next.gating.urgency != Urgency::none) expedite_predecessors(next);
    if (next.gating.own_part_over) {
      lifecycle_.wake(next);
    } else if (!next.draining()) {
      go_on(next);
    }
  }
}

/// A turn cannot test them all. On news it tests the oldest, which tend to fire first, and begins a pass over the rest.
bool Gates::poll() {
  constexpr int most_misses = 256;
  bool any = !due_.empty();
  if (any) take_signals();
  if (fresh_.empty() && tested_.empty()) return any;
  if (const std::uint64_t news = gate_news.load(); news != news_) {
    while (!tested_.empty() && test(Request::of(tested_.front()))) any = true;
    if (fresh_.empty()) {
      fresh_.swap(tested_);
      news_ = news;
    } else {
      any = true;  // This pass may have gone past the gate, so another must follow.
    }
  }
  for (int misses = 0; misses < most_misses && !fresh_.empty();) {
    if (test(Request::of(fresh_.front()))) {
      any = true;
    } else {
      tested_.push_back(take_front(fresh_));
      ++misses;
    }
  }
  return any || !fresh_.empty();
}

/// Returns whether the request has left the lists.
bool Gates::test(Request& request) {
  try {
    while (request.gating.waits_for_gpu()) {
      if (!request.gating.gates[0]->fired()) return false;
      request.gating.gates[0].reset();
      std::rotate(request.gating.gates.begin(), request.gating.gates.begin() + 1, request.gating.gates.end());
    }
  } catch (const Error& error) {
    fail(request, error);
    return true;
  }
  request.gating.hook.unlink();
  go_on(request);
  return true;
}

void Gates::fail(Request& request, const Error& cause) {
  const bool unmatched = request.posted();
  if (lifecycle_.fail(request, cause) && unmatched)
    point_to_point_.leave_tombstone(*request.as_message(), failed_here(request, cause));
}

/// Unless something else still gates it.
void Gates::go_on(Request& request) {
  if (request.gated()) return;
  lifecycle_.ungate(request);
  if (request.as_running() != nullptr) lifecycle_.wake(request);
  if (request.as_message() == nullptr) return;
  Transfer& transfer = request.as_message()->transfer;
  if (!transfer.open) return;
  if (transfer.outgoing) {
    sender_.gate_fired(transfer);
  } else {
    receiver_.resume(transfer);
  }
}

}  // namespace towline
