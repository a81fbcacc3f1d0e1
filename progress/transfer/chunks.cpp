#include "progress/transfer/chunks.hpp"

#include <algorithm>
#include <bit>

#include "progress/kernels/copy.hpp"

namespace towline {

constexpr Time slow_landing = std::chrono::microseconds(250);

/// A GPU can still fail after the last chunk has come, and then the send must not have succeeded.
static bool owes_receipt(const Transfer& transfer) {
  return is_receive(transfer.request->kind()) && (transfer.route == Route::staged || transfer.route == Route::direct);
}

/// The GPU that a chunk of the transfer needs pinned memory for, if any.
static const Device* pinned_for(const Transfer& transfer, bool in_slot) {
  if (transfer.route != Route::staged && transfer.route != Route::staged_copy) return nullptr;
  const Device* to = transfer.to.device;
  if (to == nullptr) return transfer.from.device != nullptr ? transfer.from.device : transfer.operand.device;
  return in_slot && transfer.kernel == nullptr && to->reaches_slots() ? nullptr : to;
}

Chunks::Lane& Chunks::lane_for(const Transfer& transfer) {
  const bool local = is_copy(transfer.route);
  const int peer = local ? context_.size : transfer.peer;
  const bool gpu = transfer.to.device != nullptr || transfer.from.device != nullptr ||
                   transfer.operand.device != nullptr || (!local && transfer.held->body.offer == Offer::gpu);
  const int key = transfer.route == Route::device_copy ? peer + 1 : peer;
  Lane& lane = gpu ? gpu_lanes_.try_emplace(key, &context_.memory).first->second : lanes_[peer];
  lane.peer = peer;
  lane.kind = gpu ? SlotKind::gpu : SlotKind::host;
  lane.over_tcp = !local && transport_.over_tcp(peer);
  lane.shared = !local && slots_.shares_memory(peer);
  return lane;
}

void Chunks::want(Transfer& transfer) {
  Lane& lane = lane_for(transfer);
  lane.wanting.push(transfer);
  if (!std::exchange(lane.busy, true)) busy_lanes_.push_back(&lane);
}

/// A joined world's sockets have no size above which they shake hands, so on a fast link their chunks grow, and save
/// system calls.
std::size_t Chunks::chunk_bytes_of(const Lane& lane) const {
  const Config& config = context_.config;
  if (!lane.over_tcp) return config.chunk_bytes;
  const std::size_t share_of_window = context_.joined ? std::bit_floor(lane.window.bytes() / 4) : 0;
  return std::min(config.chunk_bytes, std::max(config.tcp_chunk_bytes, share_of_window));
}

/// A link's window is in bytes, so that many small transfers fill it as one large one would. It stays within the memory
/// of `window_chunks` whole chunks.
Chunks::Limits Chunks::limits_of(const Lane& lane) const {
  const Config& config = context_.config;
  if (lane.shared || is_local(lane)) return {config.window_chunks, config.window_chunks};
  const std::size_t each = chunk_bytes_of(lane);
  const std::size_t least = std::min<std::size_t>(config.window_chunks, 2);
  const std::size_t most = config.window_chunks * std::min<std::size_t>(config.chunk_bytes / each, 16);
  const std::size_t whole_chunks = std::clamp(lane.window.bytes() / each, least, most);
  return {.whole_chunks = whole_chunks, .chunks = 16 * config.window_chunks, .bytes = (whole_chunks - 1) * each};
}

bool Chunks::pump() {
  bool moved = false;
  for (auto next = copying_.begin(); next != copying_.end();) moved |= advance(*next++);

  bool starved = false;
  for (std::size_t i = 0; i < busy_lanes_.size();) {
    Lane& lane = *busy_lanes_[i];
    const Limits limits = limits_of(lane);
    // A local copy is done as it starts, so one a turn keeps the turn short.
    const std::size_t most = is_local(lane) ? 1 : limits.chunks;
    for (std::size_t started = 0; started < most && lane.chunks < limits.chunks && lane.bytes <= limits.bytes;
         ++started) {
      if (lane.shared && !slots_.has_slot_for(lane.peer, lane.kind)) break;
      Transfer* transfer = lane.wanting.pop();
      if (transfer == nullptr) break;
      if (!start(*transfer, lane)) {
        lane.wanting.push(*transfer);
        starved = true;
        break;
      }
      moved = true;
    }
    if (lane.posted == 0) lane.posted_since = context_.now;
    const bool slow = context_.now - lane.posted_since >= slow_landing;
    if (!lane.unposted.empty() && (slow ? 2 * lane.posted < limits.whole_chunks : lane.posted == 0)) {
      ++lane.posted;
      post(take_front(lane.unposted));
      moved = true;
    }
    lane.busy = !lane.wanting.empty() || !lane.unposted.empty();
    if (lane.busy) {
      ++i;
    } else {
      busy_lanes_[i] = busy_lanes_.back();
      busy_lanes_.pop_back();
    }
  }
  // Or the first lanes would always get the pinned memory that comes free.
  if (starved) std::rotate(busy_lanes_.begin(), busy_lanes_.begin() + 1, busy_lanes_.end());
  return moved;
}

/// Returns false if it has to wait for pinned memory.
bool Chunks::start(Transfer& transfer, Lane& lane) {
  // A request that has just failed must not ask for its last piece, which would make the send succeed.
  if (transfer.request->draining()) return true;
  TOWLINE_ASSERT(transfer.open && !transfer.stopped && transfer.started_bytes < transfer.bytes);
  std::byte* pinned = nullptr;
  if (const Device* device = pinned_for(transfer, lane.shared)) {
    pinned = staging_.take(*device, lane.peer);
    if (pinned == nullptr) return false;
  }

  Chunk& chunk = *context_.allocator().new_object<Chunk>();
  const std::size_t offset = transfer.started_bytes;
  chunk.owner = this;
  chunk.transfer = &transfer;
  chunk.lane = &lane;
  chunk.pinned = pinned;
  chunk.bytes = std::min(chunk_bytes_of(lane), transfer.bytes - offset);
  if (lane.shared) {
    chunk.slot = slots_.take(transfer.peer, lane.kind);
    chunk.bytes = std::min(chunk.bytes, chunk.slot.bytes.size());
  }
  chunk.to = destination(transfer, offset + chunk.bytes) + transfer.shares.result_bytes(offset);
  transfer.started_bytes += chunk.bytes;
  ++transfer.chunks;
  ++lane.chunks;
  lane.bytes += chunk.bytes;
  transfer.request->timer.restarted = context_.now;
  if (transfer.started_bytes < transfer.bytes) lane.wanting.push(transfer);

  load(chunk, offset);
  if (chunk.tag < 0) advance(chunk);
  return true;
}

void Chunks::load(Chunk& chunk, std::size_t offset) {
  const Transfer& transfer = *chunk.transfer;
  // Gives the address at which the host will be able to read `memory`.
  const auto readable = [&](Memory memory, std::size_t bytes, std::size_t half) {
    if (memory.device == nullptr) return memory.pointer;
    std::byte* staged = chunk.pinned + half * context_.config.chunk_bytes;
    chunk.copies.at(half) = copy({staged}, memory, bytes);
    return staged;
  };

  if (transfer.kernel != nullptr) {
    chunk.operand =
        readable(transfer.operand + transfer.shares.first_bytes(offset), transfer.shares.first_bytes(chunk.bytes), 1);
  }
  if (transfer.route == Route::device_copy) {
    chunk.stored = true;
    chunk.copies[0] = chunk.to.device->copy(chunk.to, transfer.from + offset, chunk.bytes);
  } else if (is_copy(transfer.route)) {
    chunk.data = readable(transfer.from + offset, chunk.bytes, 0);
  } else if (chunk.slot.tag >= 0) {
    pull(chunk, offset, chunk.slot.bytes.data());
  } else if (transfer.route == Route::staged || transfer.kernel != nullptr) {
    pull(chunk, offset, chunk.pinned);
  } else {
    chunk.stored = true;
    pull(chunk, offset, chunk.to.pointer);
  }
}

/// With no `landing`, the chunk gets scratch memory when it is posted.
void Chunks::pull(Chunk& chunk, std::size_t offset, std::byte* landing) {
  chunk.tag = chunk.slot.tag;
  if (chunk.tag < 0) {
    if (free_tags_.empty()) free_tags_.push_back(tags_++);
    chunk.tag = free_tags_.back();
    free_tags_.pop_back();
  }
  ++on_the_wire_;
  chunk.stamp = chunk.lane->window.stamp(context_.now);
  chunk.data = landing;

  const Transfer& transfer = *chunk.transfer;
  // A transfer's only chunk has nothing to pipeline, and in line it would delay an earlier chunk, which may have the
  // pinned slot that its sender needs. TCP delivers a small chunk unasked, and MPI copies it again if it is not posted.
  chunk.in_line = chunk.bytes != transfer.bytes && !chunk.lane->over_tcp && chunk.slot.tag < 0;
  if (chunk.in_line) {
    chunk.lane->unposted.push_back(chunk);
  } else {
    post(chunk);
  }
  if (offset + chunk.bytes == transfer.bytes) lifecycle_.commit(*transfer.request);
  outbox_.post(transfer.peer, wire::Pull{.id = transfer.held->body.id,
                                         .offset = offset,
                                         .bytes = chunk.bytes,
                                         .tag = chunk.tag,
                                         .receipt_follows = owes_receipt(transfer)});
}

void Chunks::post(Chunk& chunk) {
  try {
    // Another GPU's context may have become current since the chunk was pulled.
    if (chunk.transfer->route == Route::direct) chunk.to.device->make_current();
  } catch (const Error& error) {
    fail(chunk, error);
    chunk.data = nullptr;  // It has been pulled, so it must land somewhere.
  }
  if (chunk.data == nullptr) {
    chunk.data = chunk.scratch = static_cast<std::byte*>(context_.memory.allocate(chunk.bytes));
  }
  transport_.receive_chunk(chunk.transfer->peer, chunk.tag, {chunk.data, chunk.bytes}, chunk);
}

void Chunks::landed(Chunk& chunk, std::size_t received) {
  Lane& lane = *chunk.lane;
  peers_.last_heard[lane.peer] = context_.now;
  if (chunk.in_line) --lane.posted;
  if (lane.shared) {
    chunk.slot = slots_.landed(chunk.slot);
    chunk.data = chunk.slot.bytes.data();
  } else {
    lane.window.landed(chunk.stamp, received, context_.now, context_.config.max_sleep, lane.busy);
  }
  if (chunk.slot.tag < 0) free_tags_.push_back(chunk.tag);
  chunk.tag = -1;
  --on_the_wire_;
  context_.counters.bytes_received += received;
  // An empty chunk means that the send failed. The transfer can then never complete, and the reason is on its way.
  if (received != chunk.bytes) chunk.failed = true;
  advance(chunk);
}

/// For a chunk that is not on the wire. Returns whether it moved on.
bool Chunks::advance(Chunk& chunk) {
  for (GatePtr& gate : chunk.copies) {
    try {
      if (gate && !gate->fired()) {
        if (!chunk.hook.is_linked()) copying_.push_back(chunk);
        return false;
      }
    } catch (const Error& error) {
      fail(chunk, error);
    }
    gate.reset();
  }

  if (chunk.stored || chunk.failed || chunk.transfer->stopped) {
    retire(chunk);
    return true;
  }
  store(chunk);
  advance(chunk);
  return true;
}

void Chunks::store(Chunk& chunk) {
  const Transfer& transfer = *chunk.transfer;
  std::byte* result = chunk.to.pointer;
  if (chunk.to.device != nullptr) result = chunk.pinned != nullptr ? chunk.pinned : chunk.data;
  const bool stays_in_slot = transfer.forwarded && chunk.slot.tag >= 0 && chunk.lane->kind == SlotKind::host;
  if (transfer.kernel != nullptr) {
    Shares shares = transfer.shares;
    shares.write_back = stays_in_slot;
    transfer.kernel(result, chunk.operand, chunk.data, chunk.bytes, shares);
  } else if (result != chunk.data) {
    copy_bytes(result, chunk.data, chunk.bytes);
  }
  chunk.stored = true;
  if (chunk.slot.tag >= 0 && result != chunk.data) {
    const shm::Piece piece{
        .request = transfer.request->serial, .round = transfer.round + 1, .start = result, .bytes = chunk.bytes};
    slots_.give_back(chunk.lane->peer, std::exchange(chunk.slot.tag, -1), stays_in_slot ? piece : shm::Piece());
  }
  if (chunk.to.device != nullptr) chunk.copies[0] = copy(chunk.to, {result}, transfer.shares.result_bytes(chunk.bytes));
}

GatePtr Chunks::copy(Memory to, Memory from, std::size_t bytes) {
  context_.counters.bytes_staged += bytes;
  return (to.device != nullptr ? to.device : from.device)->copy(to, from, bytes);
}

void Chunks::fail(Chunk& chunk, const Error& error) {
  chunk.failed = true;
  // A receive that has lost its sender may yet get another.
  if (chunk.transfer->request->state() != RequestState::unmatching) lifecycle_.fail(*chunk.transfer->request, error);
}

void Chunks::retire(Chunk& chunk) {
  Transfer& transfer = *chunk.transfer;
  if (chunk.pinned != nullptr) staging_.give_back(chunk.pinned, chunk.lane->peer);
  if (chunk.slot.tag >= 0) slots_.give_back(chunk.lane->peer, chunk.slot.tag);
  if (chunk.scratch != nullptr) context_.memory.deallocate(chunk.scratch, chunk.bytes);
  if (chunk.stored && !chunk.failed) transfer.finished_bytes += chunk.bytes;
  --chunk.lane->chunks;
  chunk.lane->bytes -= chunk.bytes;
  context_.allocator().delete_object(&chunk);
  --transfer.chunks;
  transfer.request->timer.restarted = context_.now;
  settle(transfer);
}

void Chunks::settle(Transfer& transfer) {
  if (!transfer.over()) return;
  if (!transfer.stopped && owes_receipt(transfer)) {
    outbox_.post(transfer.peer, wire::Receipt{transfer.held->body.id});
  }
  if (transfer.held != nullptr) held_messages_.drop(*std::exchange(transfer.held, nullptr));
  lifecycle_.close(transfer);
}

}  // namespace towline
