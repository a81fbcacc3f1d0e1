#include "progress/operations/collectives.hpp"

#include <algorithm>

#include "progress/kernels/identity.hpp"
#include "progress/request/report.hpp"

namespace towline {

static bool are_alike(const auto& one, const wire::CollectiveCall& other) {
  return one.signature == other.signature && one.text == other.text;
}

static bool may_succeed(const ChannelState& channel, std::uint64_t sequence) {
  const bool undisputed = channel.collectives.open_votes == 0 && !channel.absences.lost_member;
  return sequence == channel.collectives.succeeded && (undisputed || sequence < channel.collectives.committed_until);
}

void Collectives::admit(CollectiveRequest& request) {
  ChannelState& channel = request.channel_state();
  if (channel.absences.losses_seen != peers_.lost.size()) review_losses(channel);
  request.sequence = channel.collectives.submitted++;
  Run& run = runs_.try_emplace({channel.id, request.sequence}, &context_.memory).first->second;
  ++pending_;
  run.request = &request;
  request.run = &run;

  if (request.sequence >= channel.failure.from) {
    lifecycle_.fail(request);
    return;
  }
  if (channel.absences.lost_member) return fail_for_loss(request);
  for (const Run::EarlyCall& call : run.early_calls) {
    if (!agrees(request, {.source = call.source, .signature = call.signature, .text = call.text})) return;
  }
  if (!request.gated()) lifecycle_.wake(request);
}

void Collectives::prepare(CollectiveRequest& request) {
  Run& run = *request.run;
  run.began = context_.now;
  run.schedule = schedules_.schedule_for(request);
  const std::size_t bytes =
      run.schedule->wide_count * sizeof(float) + run.schedule->scratch_count * request.element_bytes;
  if (bytes > 0) run.scratch = {static_cast<std::byte*>(context_.memory.allocate(bytes)), bytes};
}

bool Collectives::advance(CollectiveRequest& request) {
  Run& run = *request.run;
  if (request.draining()) return true;
  TOWLINE_ASSERT(!request.gated());
  if (request.kind() == Kind::barrier && request.sequence > request.channel_state().collectives.succeeded) return false;
  if (!run.schedule) prepare(request);
  const std::span<const Step> steps = run.schedule->steps;
  while (request.buffer_users == 0 && !request.draining()) {
    if (run.next_step == steps.size()) return may_succeed(request.channel_state(), request.sequence);
    const auto rest = steps.subspan(run.next_step);
    const auto round = rest.first(
        std::ranges::find_if(rest, [&](const Step& step) { return step.round != rest[0].round; }) - rest.begin());
    run.next_step += round.size();
    ++run.rounds;
    run.transfers.clear();
    run.transfers.reserve(std::max<std::size_t>(round.size(), 2));  // Others keep pointers to them.
    for (const Step& step : round) {
      if (!request.draining()) start(request, step);
    }
  }
  return false;
}

void Collectives::start(CollectiveRequest& request, const Step& step) {
  Run& run = *request.run;
  const auto at = [&](Place place) {
    if (step.count == 0) return Memory{};
    if (place.area == Area::wide) return Memory{run.scratch.data()} + place.offset * sizeof(float);
    const Memory base = place.area == Area::scratch
                            ? Memory{run.scratch.data()} + run.schedule->wide_count * sizeof(float)
                            : (place.area == Area::in ? request.in : request.out).memory;
    return base + place.offset * request.element_bytes;
  };
  if (step.action == Step::Action::copy && at(step.from).pointer == at(step.to).pointer) return;
  if (step.action == Step::Action::fill) {
    const bool on_gpu = at(step.to).device != nullptr;
    fill_with_identity(at(on_gpu ? step.from : step.to).pointer, step.count, request.signature.type,
                       request.signature.op);
    if (!on_gpu) return;
  }

  Transfer& transfer = run.transfers.emplace_back();
  transfer.request = &request;
  transfer.round = run.rounds;
  transfer.forwarded = step.forwarded;
  transfer.peer = request.channel->world_rank(step.peer);  // This rank for a copy, so no message matches one.
  const bool wide = step.action == Step::Action::send ? step.from.area == Area::wide : step.shares.wide_second;
  transfer.bytes = step.count * (wide ? sizeof(float) : request.element_bytes);
  if (step.action == Step::Action::send) {
    transfer.from = at(step.from);
    return sender_.start(transfer);
  }

  transfer.to = at(step.to);
  lifecycle_.open(transfer);
  if (step.is_local()) {
    transfer.from = at(step.from);
    return receiver_.resume(transfer);
  }
  if (step.action == Step::Action::reduce) {
    transfer.operand = at(step.from);
    transfer.kernel = request.kernel;
    transfer.shares = step.shares;
  }
  const auto early = std::ranges::find(run.early, transfer.peer, [](const Link& link) { return link.held->peer; });
  if (early == run.early.end() || !fits(transfer, early->held->body)) return;
  HeldMessage& message = *early->held;
  early->hook.unlink();
  receiver_.start(transfer, message);
}

void Collectives::handle(int peer, const wire::CollectiveMessage& message) {
  const auto& [call, body] = message;
  ChannelState& channel = channels_[call.channel];
  if (hopeless(channel, call.sequence)) return held_messages_.repay(peer, body);
  channel.collectives.heard_until = std::max(channel.collectives.heard_until, call.sequence + 1);
  Run& run = runs_.try_emplace({channel.id, call.sequence}, &context_.memory).first->second;
  if (run.request == nullptr) {
    if (run.early_calls.empty() || !are_alike(run.early_calls.back(), call))
      run.early_calls.push_back({call.source, call.signature, std::pmr::string(call.text, &context_.memory)});
  } else if (!agrees(*run.request, call)) {
    return held_messages_.repay(peer, body);
  }

  for (Transfer& transfer : run.transfers) {
    if (transfer.peer != peer || !transfer.open || transfer.outgoing || transfer.held != nullptr) continue;
    if (!fits(transfer, body)) return held_messages_.repay(peer, body);
    return receiver_.start(transfer, peer, body, wire::Address());
  }
  HeldMessage& held = held_messages_.hold(peer, body, wire::Address());
  held.links[0].held = &held;
  run.early.push_back(held.links[0]);
}

bool Collectives::agrees(CollectiveRequest& request, const wire::CollectiveCall& call) {
  if (are_alike(request, call)) return true;
  lifecycle_.fail(request, different_calls(request, call));
  return false;
}

bool Collectives::fits(Transfer& transfer, const wire::Body& body) {
  if (transfer.bytes == body.bytes) return true;
  lifecycle_.fail(*transfer.request, different_counts(*transfer.request->as_running(), transfer, body.bytes));
  return false;
}

void Collectives::stop(CollectiveRequest& request) {
  for (Transfer& transfer : request.run->transfers) {
    if (!transfer.open) continue;
    if (transfer.outgoing) {
      sender_.stop(transfer);
    } else {
      receiver_.stop(transfer, nullptr);
    }
  }
}

void Collectives::retire(CollectiveRequest& request) {
  Run& run = *std::exchange(request.run, nullptr);
  --pending_;
  while (!run.early.empty()) held_messages_.drop(*run.early.front().held);
  if (!run.scratch.empty()) context_.memory.deallocate(run.scratch.data(), run.scratch.size());
  runs_.erase({request.channel->id, request.sequence});

  ChannelState& channel = request.channel_state();
  TOWLINE_ASSERT(request.draining() || request.sequence == channel.collectives.succeeded);
  if (request.draining()) return;
  ++channel.collectives.succeeded;
  wake_oldest(channel);
}

void Collectives::commit(ChannelState& channel, std::uint64_t finished) {
  channel.collectives.committed_until = std::max(channel.collectives.committed_until, finished);
  wake_oldest(channel);
}

void Collectives::wake_oldest(const ChannelState& channel) {
  if (channel.collectives.succeeded == channel.collectives.submitted) return;
  CollectiveRequest* next = find(channel.id, channel.collectives.succeeded);
  if (next != nullptr && !next->gated()) lifecycle_.wake(*next);
}

CollectiveRequest* Collectives::find(std::uint64_t channel, std::uint64_t sequence) const {
  const auto found = runs_.find({channel, sequence});
  return found != runs_.end() ? found->second.request : nullptr;
}

bool Collectives::hopeless(const ChannelState& channel, std::uint64_t sequence) const {
  return channel.dooms(sequence) ||
         ((peers_.leaving || channel.use == ChannelState::Use::closed) && sequence >= channel.collectives.submitted);
}

void Collectives::review_losses(ChannelState& channel) {
  channel.absences.losses_seen = peers_.lost.size();
  const std::vector<int>& members = *channel.opened->members;
  const auto lost = std::ranges::find_if(members, [this](int peer) { return peers_.is_lost(peer); });
  if (channel.absences.lost_member || lost == members.end()) return;
  channel.absences.lost_member = *lost;
  for (Request& request : channel.live) {
    CollectiveRequest* collective = request.as_running();
    if (collective == nullptr || request.draining()) continue;
    Run& run = *collective->run;
    if (request.kind() == Kind::barrier && run.schedule && !peers_.own_loss) {
      run.next_step = run.schedule->steps.size();
      stop(*collective);
      lifecycle_.wake(request);
    } else {
      fail_for_loss(*collective);
    }
  }
  drop_orphans(channel);
}

CollectiveRequest* Collectives::barrier_in_doubt(const ChannelState& channel) const {
  const Sequencing& collectives = channel.collectives;
  if (!channel.absences.lost_member || collectives.succeeded < collectives.committed_until) return nullptr;
  CollectiveRequest* oldest = find(channel.id, collectives.succeeded);
  return oldest != nullptr && !oldest->draining() ? oldest : nullptr;
}

/// Every rank learns of the loss for itself, so there is no report to agree on.
void Collectives::fail_for_loss(CollectiveRequest& request) {
  const Failure failure =
      needs_lost_rank(request, peers_.lost.at(request.channel_state().absences.lost_member.value_or(0)));
  request.error = std::make_exception_ptr(Error(failure.code, failure.text));
  lifecycle_.fail(request);
}

void Collectives::drop_orphans(const ChannelState& channel) {
  for (std::uint64_t sequence = channel.collectives.submitted; sequence < channel.collectives.heard_until; ++sequence) {
    const auto found = runs_.find({channel.id, sequence});
    if (found == runs_.end() || !hopeless(channel, sequence)) continue;
    while (!found->second.early.empty()) held_messages_.drop(*found->second.early.front().held);
    runs_.erase(found);
  }
}

}  // namespace towline
