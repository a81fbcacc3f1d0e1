#include "progress/transfer/sender.hpp"

#include "progress/request/report.hpp"
#include "progress/transfer/route.hpp"

namespace towline {

void Sender::start(Transfer& transfer) {
  const Request& request = *transfer.request;
  const CollectiveRequest* collective = request.as_running();
  const std::size_t cost = transfer.bytes + Credit::record_bytes + (collective != nullptr ? request.text.size() : 0);
  transfer.route = sending_route(transfer, context_.config, credit_.covers(transfer.peer, cost));

  wire::Body body{.offer = offer_of(transfer.route), .bytes = transfer.bytes};
  if (body.eager()) {
    credit_.spend(transfer.peer, cost);
    context_.counters.bytes_sent += transfer.bytes;
    body.credit = static_cast<std::uint32_t>(cost);
    body.payload = {transfer.from.pointer, transfer.bytes};
  } else {
    transfer.outgoing = true;
    transfer.id = ++last_id_;
    by_id_[transfer.id].transfer = &transfer;
    lifecycle_.open(transfer);
    body.id = transfer.id;
    body.revocable = request.timer.timeout != never;
  }

  if (collective != nullptr) return outbox_.post(transfer.peer, wire::CollectiveMessage{collective->call(), body});
  const wire::Address address{.channel = request.channel->id,
                              .source = request.channel->rank,
                              .tag = request.signature.tag,
                              .number = static_cast<std::uint32_t>(request.serial),
                              .type = request.signature.type};
  outbox_.post(transfer.peer, wire::Message{address, body});
}

void Sender::gate_fired(Transfer& transfer) {
  TOWLINE_ASSERT(transfer.open && transfer.route == Route::undecided);
  transfer.route = sending_route(transfer, context_.config, false);
  outbox_.post(transfer.peer, wire::Ready{transfer.id, offer_of(transfer.route)});
}

void Sender::stop(Transfer& transfer) {
  if (std::exchange(transfer.stopped, true)) return;
  give_up_chunks(transfer);
  settle(transfer);
}

void Sender::withdraw(Transfer& transfer, std::optional<Failure> failure) {
  if (!transfer.stopped) outbox_.post(transfer.peer, wire::Withdraw{transfer.id, std::move(failure)});
  stop(transfer);
}

Transfer* Sender::find_unstopped(std::uint64_t id) const {
  Transfer* transfer = find(id);
  return transfer != nullptr && !transfer->stopped ? transfer : nullptr;
}

void Sender::handle(int /*peer*/, const wire::Receipt& receipt) {
  Transfer* transfer = find_unstopped(receipt.id);
  if (transfer == nullptr) return;
  lifecycle_.commit(*transfer->request);
  stop(*transfer);
}

void Sender::handle(int /*peer*/, const wire::Refuse& refuse) {
  const Transfer* transfer = find_unstopped(refuse.id);
  if (transfer == nullptr) return;
  Request& request = *transfer->request;
  const Failure& failure = refuse.failure;
  // A receiver that has left knows nothing of the send, so this end writes the text.
  lifecycle_.fail(request, failure.text.empty()
                               ? needs_absent_rank(request, request.signature.rank, failure.code, peers_)
                               : failure);
}

Sender::Chunk& Sender::make_chunk(int peer, Transfer* transfer) {
  Chunk& chunk = *context_.allocator().new_object<Chunk>();
  ++chunks_;
  chunk.sender = this;
  chunk.transfer = transfer;
  chunk.peer = peer;
  if (transfer == nullptr) return chunk;
  ++transfer->chunks;
  transfer->request->timer.restarted = context_.now;
  by_id_.at(transfer->id).chunks.push_back(chunk);
  lifecycle_.start_moving(*transfer->request);
  return chunk;
}

static bool can_answer(const wire::Pull& pull, const Transfer& transfer, const Config& config) {
  if (!pull.tag) return transfer.route == Route::chunks && transfer.bytes <= config.eager_bytes;
  const bool within = pull.bytes <= transfer.bytes && pull.offset <= transfer.bytes - pull.bytes;
  return within && transfer.route != Route::undecided && pull.bytes <= config.chunk_bytes;
}

void Sender::handle(int peer, const wire::Pull& pull) {
  Transfer* transfer = find_unstopped(pull.id);
  if (transfer != nullptr && !can_answer(pull, *transfer, context_.config))
    return context_.fatal_error.set_malformed_packet(peer);
  if (!pull.tag) {
    if (transfer != nullptr) answer_in_envelope(*transfer);
    return;
  }

  if (transfer != nullptr && pull.offset == 0) give_up_chunks(*transfer);
  Chunk& chunk = make_chunk(peer, transfer);
  chunk.tag = *pull.tag;
  if (transfer != nullptr) {
    chunk.from = transfer->from + pull.offset;
    chunk.bytes = pull.bytes;
    if (pull.offset + pull.bytes == transfer->bytes) {
      lifecycle_.commit(*transfer->request);
      if (!pull.receipt_follows) transfer->finished_bytes = transfer->bytes;
    }
  }
  if (chunk.from.device == nullptr && !transport_.over_tcp(peer)) return send(chunk);
  if (chunk.from.device == nullptr || transfer->route == Route::direct) return delayed_.push_back(chunk);
  const std::span<std::byte> slot = slots_.gpu_slot_at(peer, chunk.tag);
  if (slot.empty() || slot.size() < chunk.bytes || !chunk.from.device->reaches_slots())
    return starved_[peer].push_back(chunk);
  stage(chunk, slot.data());
}

void Sender::answer_in_envelope(Transfer& transfer) {
  outbox_.post(transfer.peer, wire::Fill{transfer.id, {transfer.from.pointer, transfer.bytes}});
  context_.counters.bytes_sent += transfer.bytes;
  lifecycle_.commit(*transfer.request);
  stop(transfer);
}

/// The send has stopped, or the receive that pulled them has rolled back. Those that no GPU has begun leave empty.
void Sender::give_up_chunks(const Transfer& transfer) {
  if (transfer.chunks == 0) return;
  for (Chunk& chunk : by_id_.at(transfer.id).chunks) {
    chunk.wanted = false;
    if (!chunk.hook.is_linked() || chunk.copy) continue;
    chunk.hook.unlink();
    delayed_.push_back(chunk);
  }
}

bool Sender::pump() {
  // TCP keeps to one order. Our own pulls would wait behind these chunks, and the link's other direction with them.
  if (!delayed_.empty()) outbox_.flush();
  bool moved = false;
  for (auto next = delayed_.begin(); next != delayed_.end();) {
    Chunk& chunk = *next++;
    try {
      if (!can_leave(chunk)) continue;
    } catch (const Error& error) {
      chunk.bytes = 0;
      if (chunk.wanted) lifecycle_.fail(*chunk.transfer->request, error);
    }
    chunk.hook.unlink();
    chunk.copy.reset();
    send(chunk);
    moved = true;
  }
  return (!starved_.empty() && share_out_pinned()) || moved;
}

/// The peers take turns at going first.
bool Sender::share_out_pinned() {
  bool any = false;
  auto next = starved_.upper_bound(last_served_);
  for (std::size_t left = starved_.size(); left > 0; --left) {
    if (next == starved_.end()) next = starved_.begin();
    auto& [peer, line] = *next;
    while (!line.empty()) {
      std::byte* pinned = staging_.take(*line.front().from.device, peer);
      if (pinned == nullptr) break;
      line.front().pinned = true;
      stage(take_front(line), pinned);
      last_served_ = peer;
      any = true;
    }
    next = line.empty() ? starved_.erase(next) : std::next(next);
  }
  return any;
}

void Sender::stage(Chunk& chunk, std::byte* to) {
  chunk.staged = to;
  chunk.copy = chunk.from.device->copy({to}, chunk.from, chunk.bytes);
  context_.counters.bytes_staged += chunk.bytes;
  delayed_.push_back(chunk);
}

bool Sender::can_leave(Chunk& chunk) {
  if (chunk.from.device == nullptr) return true;
  if (chunk.copy) return chunk.copy->fired();
  if (chunk.wanted) {
    chunk.from.device->make_current();
  } else {
    chunk.bytes = 0;
  }
  return true;
}

void Sender::send(Chunk& chunk) {
  const std::byte* bytes = chunk.staged != nullptr ? chunk.staged : chunk.from.pointer;
  // A copy in a slot serves only where the transport is done with it at once.
  if (chunk.bytes > 0 && chunk.staged == nullptr && slots_.shares_memory(chunk.peer)) {
    const Transfer& transfer = *chunk.transfer;
    bytes = slots_.source_of(
        {.request = transfer.request->serial, .round = transfer.round, .start = bytes, .bytes = chunk.bytes});
  }
  transport_.send_chunk(chunk.peer, chunk.tag, {chunk.bytes > 0 ? bytes : nullptr, chunk.bytes}, chunk);
  ++context_.counters.chunks_sent;
  context_.counters.bytes_sent += chunk.bytes;
}

void Sender::retire(Chunk& chunk) {
  if (chunk.pinned) staging_.give_back(chunk.staged, chunk.peer);
  if (Transfer* transfer = chunk.transfer) {
    --transfer->chunks;
    transfer->request->timer.restarted = context_.now;
    settle(*transfer);
  }
  --chunks_;
  context_.allocator().delete_object(&chunk);
}

void Sender::settle(Transfer& transfer) {
  if (!transfer.over()) return;
  by_id_.erase(transfer.id);
  lifecycle_.close(transfer);
}

}  // namespace towline
