#include "progress/transfer/sender.hpp"

#include "progress/request/report.hpp"
#include "progress/transfer/route.hpp"

namespace towline {

Envelope addressed(Verb verb, const Request& request) {
  const bool collective = is_collective(request.kind());
  return {.header = {.verb = verb,
                     .type = static_cast<std::uint8_t>(request.signature.type),
                     .collective = collective,
                     .source = request.channel->rank,
                     .channel = request.channel->id,
                     .place = collective ? request.sequence : request.signature.tag},
          .signature = request.signature,
          .text = collective ? request.text : std::string_view()};
}

void Sender::start(Transfer& transfer) {
  Envelope envelope = addressed(Verb::eager, *transfer.request);
  envelope.header.bytes = transfer.bytes;
  envelope.payload = transfer.from.pointer;

  transfer.route = sending_route(transfer, context_.config, credit_.covers(transfer.peer, envelope));
  if (transfer.route == Route::eager) {
    credit_.spend(transfer.peer, envelope);
    context_.counters.bytes_sent += transfer.bytes;
  } else {
    transfer.outgoing = true;
    transfer.id = ++last_id_;
    by_id_[transfer.id].transfer = &transfer;
    lifecycle_.open(transfer);
    envelope.header.verb = Verb::rendezvous;
    envelope.header.detail = static_cast<std::uint8_t>(offer_of(transfer.route));
    envelope.header.id = transfer.id;
    envelope.header.revocable = transfer.request->timeout != never;
  }
  outbox_.post(transfer.peer, envelope);
}

void Sender::gate_fired(Transfer& transfer) {
  TOWLINE_ASSERT(transfer.open && transfer.route == Route::undecided);
  transfer.route = sending_route(transfer, context_.config, false);
  const auto offer = static_cast<std::uint8_t>(offer_of(transfer.route));
  outbox_.post(transfer.peer, {{.verb = Verb::ready, .detail = offer, .id = transfer.id}});
}

void Sender::stop(Transfer& transfer, const Failure* failure) {
  if (std::exchange(transfer.stopped, true)) return;
  if (failure != nullptr) outbox_.post(transfer.peer, carrying({.verb = Verb::withdraw, .id = transfer.id}, *failure));
  give_up_chunks(transfer);
  settle(transfer);
}

void Sender::handle(int peer, const Envelope& envelope) {
  const Header& header = envelope.header;
  Transfer* transfer = find(header.id);
  if (transfer != nullptr && transfer->stopped) transfer = nullptr;
  if (header.verb == Verb::pull) return pull(peer, header, transfer);
  if (transfer == nullptr) return;
  if (header.verb == Verb::refuse) {
    Request& request = *transfer->request;
    const Failure failure = failure_in(envelope);
    // Only this end can name the send.
    lifecycle_.fail(request,
                    failure.text.empty() ? needs_absent_rank(request, request.signature.rank, failure.code) : failure);
    return;
  }

  if (header.verb == Verb::fetch) {
    if (transfer->route != Route::fetched) return transport_.reject_packet(peer);
    fill(*transfer, transfer->from.pointer);
  }
  lifecycle_.commit(*transfer->request);
  stop(*transfer, nullptr);
}

Sender::Chunk& Sender::make_chunk(int peer, Transfer* transfer) {
  Chunk& chunk = *context_.allocator().new_object<Chunk>();
  ++chunks_;
  chunk.sender = this;
  chunk.transfer = transfer;
  chunk.peer = peer;
  if (transfer == nullptr) return chunk;
  ++transfer->chunks;
  transfer->request->moved = context_.now;
  by_id_.at(transfer->id).chunks.push_back(chunk);
  lifecycle_.start_moving(*transfer->request);
  return chunk;
}

void Sender::pull(int peer, const Header& header, Transfer* transfer) {
  if (transfer != nullptr && (transfer->route == Route::undecided || header.bytes > context_.config.chunk_bytes ||
                              header.bytes > transfer->bytes || header.place > transfer->bytes - header.bytes)) {
    return transport_.reject_packet(peer);
  }
  if (transfer != nullptr && header.place == 0) give_up_chunks(*transfer);
  Chunk& chunk = make_chunk(peer, transfer);
  chunk.tag = header.source;
  if (transfer != nullptr) {
    chunk.from = transfer->from + header.place;
    chunk.bytes = header.bytes;
    if (header.place + header.bytes == transfer->bytes) {
      lifecycle_.commit(*transfer->request);
      if (header.detail == 0) transfer->finished_bytes = transfer->bytes;
    }
  }
  if (chunk.from.device == nullptr && !transport_.over_tcp(peer)) return send(chunk);
  if (chunk.from.device == nullptr || transfer->route == Route::direct) return held_.push_back(chunk);
  const std::span<std::byte> slot = transport_.gpu_slot_at(peer, chunk.tag);
  if (slot.empty() || slot.size() < chunk.bytes || !chunk.from.device->reaches_slots())
    return starved_[peer].push_back(chunk);
  stage(chunk, slot.data());
}

/// The send has stopped, or the receive that pulled them has stepped back. Those that no GPU has begun leave empty.
void Sender::give_up_chunks(const Transfer& transfer) {
  if (transfer.chunks == 0) return;
  for (Chunk& chunk : by_id_.at(transfer.id).chunks) {
    chunk.wanted = false;
    if (!chunk.hook.is_linked() || chunk.copy) continue;
    chunk.hook.unlink();
    held_.push_back(chunk);
  }
}

bool Sender::pump() {
  // TCP keeps to one order. Our own pulls would wait behind these chunks, and the link's other direction with them.
  if (!held_.empty()) outbox_.flush();
  bool moved = false;
  for (auto next = held_.begin(); next != held_.end();) {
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
  held_.push_back(chunk);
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

void Sender::fill(Transfer& transfer, const std::byte* payload) {
  outbox_.post(transfer.peer,
               {.header = {.verb = Verb::fill, .id = transfer.id, .bytes = transfer.bytes}, .payload = payload});
  context_.counters.bytes_sent += transfer.bytes;
}

void Sender::send(Chunk& chunk) {
  const std::byte* bytes = chunk.staged != nullptr ? chunk.staged : chunk.from.pointer;
  transport_.send_chunk(chunk.peer, chunk.tag, {chunk.bytes > 0 ? bytes : nullptr, chunk.bytes}, chunk);
  ++context_.counters.chunks_sent;
  context_.counters.bytes_sent += chunk.bytes;
}

void Sender::retire(Chunk& chunk) {
  if (chunk.pinned) staging_.give_back(chunk.staged, chunk.peer);
  if (Transfer* transfer = chunk.transfer) {
    --transfer->chunks;
    transfer->request->moved = context_.now;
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
