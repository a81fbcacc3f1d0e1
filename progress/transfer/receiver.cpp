#include "progress/transfer/receiver.hpp"

#include "progress/kernels/copy.hpp"

namespace towline {

static std::size_t cost_of_fetch(const Transfer& transfer) { return transfer.bytes + Credit::record_bytes; }

void Receiver::start(Transfer& transfer, int peer, const wire::Body& body, const wire::Address& address) {
  transfer.route = receiving_route(transfer, context_.config, &body);
  if (transfer.route != Route::eager) return start(transfer, held_messages_.hold(peer, body, address));
  Request& request = *transfer.request;
  if (is_collective(request.kind())) {
    lifecycle_.start_moving(request);
  } else {
    lifecycle_.commit(request);
  }
  context_.counters.bytes_received += transfer.bytes;
  store(transfer, body.payload.data());
  held_messages_.repay(peer, body);
}

void Receiver::start(Transfer& transfer, HeldMessage& held) {
  held.taker = &transfer;
  transfer.held = &held;
  transfer.peer = held.peer;
  if (held.failure) {
    lifecycle_.fail(*transfer.request, *held.failure);
  } else {
    resume(transfer);
  }
}

void Receiver::resume(Transfer& transfer) {
  const HeldMessage* held = transfer.held;
  if (transfer.stopped) return;
  transfer.route = receiving_route(transfer, context_.config, held != nullptr ? &held->body : nullptr);
  if (transfer.route == Route::undecided) return;
  if (held != nullptr) lifecycle_.start_moving(*transfer.request);
  if (held != nullptr && held->body.eager()) {
    lifecycle_.commit(*transfer.request);
    context_.counters.bytes_received += transfer.bytes;
    transfer.from = {const_cast<std::byte*>(held->body.payload.data())};
  }
  switch (transfer.route) {
    case Route::eager: return store(transfer, transfer.from.pointer);
    case Route::fetched: return fetch(transfer);
    default: return chunks_.want(transfer);
  }
}

void Receiver::fetch(Transfer& transfer) {
  Fetches& fetches = fetches_[transfer.peer];
  if (fetches.asked >= context_.config.chunk_bytes) return fetches.waiting.push(transfer);
  fetches.asked += cost_of_fetch(transfer);
  lifecycle_.commit(*transfer.request);
  outbox_.post(transfer.peer, wire::Pull{.id = transfer.held->body.id, .bytes = transfer.bytes});
}

void Receiver::end_fetch(Transfer& transfer) {
  Fetches& fetches = fetches_[transfer.peer];
  fetches.asked -= cost_of_fetch(transfer);
  while (fetches.asked < context_.config.chunk_bytes) {
    Transfer* next = fetches.waiting.pop();
    if (next == nullptr) break;
    // One that has failed must not be fetched. It stops in this turn, and has nothing to give back then.
    if (next->request->draining()) {
      next->route = Route::undecided;
    } else {
      fetch(*next);
    }
  }
}

void Receiver::store(Transfer& transfer, const std::byte* payload) {
  TOWLINE_ASSERT(transfer.open && !transfer.request->gated());
  if (transfer.bytes > 0) {
    std::byte* to = destination(transfer, transfer.bytes).pointer;
    if (transfer.kernel != nullptr) {
      transfer.kernel(to, transfer.operand.pointer, payload, transfer.bytes, transfer.shares);
    } else {
      copy_bytes(to, payload, transfer.bytes);
    }
  }
  transfer.finished_bytes = transfer.bytes;
  chunks_.settle(transfer);
}

void Receiver::stop(Transfer& transfer, const Failure* failure) {
  if (std::exchange(transfer.stopped, true)) return;
  if (transfer.route == Route::fetched && !transfer.hook.is_linked()) end_fetch(transfer);
  transfer.hook.unlink();
  if (failure != nullptr && transfer.held != nullptr && !transfer.held->body.eager()) {
    outbox_.post(transfer.peer, wire::Refuse{transfer.held->body.id, *failure});
  }
  chunks_.settle(transfer);
}

void Receiver::handle(int peer, const wire::Ready& ready) {
  HeldMessage* held = held_messages_.find(peer, ready.id);
  if (held == nullptr) return;
  held->body.offer = ready.offer;
  if (held->taker != nullptr) resume(*held->taker);
}

void Receiver::handle(int peer, const wire::Fill& fill) {
  const HeldMessage* held = held_messages_.find(peer, fill.id);
  if (held == nullptr) return;
  Transfer* taker = held->taker;
  const bool was_fetched = taker != nullptr && taker->route == Route::fetched && !taker->hook.is_linked();
  if (!was_fetched || taker->bytes != fill.payload.size()) return context_.fatal_error.set_malformed_packet(peer);
  context_.counters.bytes_received += taker->bytes;
  end_fetch(*taker);
  store(*taker, fill.payload.data());
}

}  // namespace towline
