#pragma once

#include <map>

#include "progress/request/foundation.hpp"
#include "progress/transfer/fair_queue.hpp"
#include "progress/transfer/held_messages.hpp"
#include "progress/transfer/route.hpp"
#include "progress/transfer/staging.hpp"
#include "progress/transfer/window.hpp"
#include "progress/transport/shm/slots.hpp"

namespace towline {

/// Where a transfer writes, with room up to `end`. A receive's own vector grows into its reserved capacity as
/// chunks start, so that no turn has to clear all of it.
inline Memory destination(Transfer& transfer, std::size_t end) {
  const MessageRequest* receive = transfer.request->as_message();
  if (receive != nullptr && receive->storage) receive->storage->grow_to(end);
  return transfer.to;
}

/// Brings transfers in, a chunk at a time. Each peer has a window of chunks, which the channels take turns at. Those
/// that need a GPU at either end have a second one, so that a GPU which stands still delays no host data.
///
/// From a peer that shares memory with this rank, a chunk comes in a slot, and the slots are the window. Through MPI,
/// chunks are pulled a whole window ahead, but their receives are posted one at a time. Within a node MPI copies as
/// the receive is posted: so the next chunk is always on offer, neither rank waits long for the other's turn, and a
/// reduction finds its operand in the cache. If a chunk is slow to land, up to half the window is posted. From a TCP
/// peer, all of it is.
///
/// A chunk is loaded (from the wire, the GPU or both), combined if it reduces, and stored. A plain chunk that MPI moves
/// between host buffers lands where it belongs, and skips the rest.
class Chunks : Foundation {
 public:
  Chunks(const Foundation& foundation, Transport& transport, shm::Slots& slots, HeldMessages& held_messages)
      : Foundation(foundation), transport_(transport), slots_(slots), held_messages_(held_messages) {
    for (int lane = 0; lane <= context_.size; ++lane) lanes_.emplace_back(&context_.memory);
  }

  /// Both ends of the transfer are ready.
  void want(Transfer& transfer);
  /// Starts what chunks it can, and moves device chunks along. Returns whether any moved.
  bool pump();
  /// Closes an incoming transfer if it is complete, or stopped with no chunk left.
  void settle(Transfer& transfer);
  [[nodiscard]] bool on_the_wire() const { return on_the_wire_ > 0; }
  /// Whether a chunk has been pulled from the peer, or is about to be.
  [[nodiscard]] bool expects_from(int peer) const {
    const auto in_use = [](const Lane& lane) { return lane.chunks > 0 || lane.busy; };
    const auto gpu_lane = gpu_lanes_.find(peer);
    return in_use(lanes_[peer]) || (gpu_lane != gpu_lanes_.end() && in_use(gpu_lane->second));
  }

 private:
  struct Lane;

  struct Chunk final : Completion {
    void completed(std::size_t received) override { owner->landed(*this, received); }

    Chunks* owner = nullptr;
    Transfer* transfer = nullptr;
    Lane* lane = nullptr;
    int tag = -1;  ///< While it is on the wire.
    std::size_t bytes = 0;
    Memory to;
    std::byte* data = nullptr;           ///< Where the host will find what comes in.
    const std::byte* operand = nullptr;  ///< And what to combine it with.
    shm::Slot slot;
    Window::Stamp stamp;
    std::byte* pinned = nullptr;
    std::byte* scratch = nullptr;
    std::array<GatePtr, 2> copies;
    bool in_line = false;  ///< It waits its turn to be posted, and then counts in its lane's `posted`.
    bool stored = false;
    bool failed = false;
    Hook hook;  ///< Among those that wait to be posted, or for the GPU.
  };

  /// The transfers that share a window.
  struct Lane {
    explicit Lane(std::pmr::memory_resource* memory) : wanting(memory) {}

    FairQueue wanting;
    Window window;
    List<Chunk, &Chunk::hook> unposted;
    std::size_t chunks = 0;
    std::size_t bytes = 0;  ///< Of those chunks.
    std::size_t posted = 0;
    Time posted_since{};  ///< When `posted` was last zero.
    int peer = 0;         ///< One past the last rank, for local copies.
    SlotKind kind = SlotKind::host;
    bool busy = false;
    bool over_tcp = false;
    bool shared = false;
  };

  /// How much a lane may have under way.
  struct Limits {
    std::size_t whole_chunks = 0;
    std::size_t chunks = 0;        ///< More, if they are short.
    std::size_t bytes = SIZE_MAX;  ///< Beyond this, no further chunk starts.
  };

  Lane& lane_for(const Transfer& transfer);
  [[nodiscard]] bool is_local(const Lane& lane) const { return lane.peer == context_.size; }
  [[nodiscard]] std::size_t chunk_bytes_of(const Lane& lane) const;
  [[nodiscard]] Limits limits_of(const Lane& lane) const;
  bool start(Transfer& transfer, Lane& lane);
  void load(Chunk& chunk, std::size_t offset);
  void pull(Chunk& chunk, std::size_t offset, std::byte* landing);
  void post(Chunk& chunk);
  void landed(Chunk& chunk, std::size_t received);
  bool advance(Chunk& chunk);
  void store(Chunk& chunk);
  GatePtr copy(Memory to, Memory from, std::size_t bytes);
  void fail(Chunk& chunk, const Error& error);
  void retire(Chunk& chunk);

  Transport& transport_;
  shm::Slots& slots_;
  HeldMessages& held_messages_;
  Staging staging_{Staging::Side::receive, context_.config.chunk_bytes, context_.size + 1};
  std::deque<Lane> lanes_;  ///< Of host data, by peer.
  /// The same for GPUs, made when needed. Copies from device to device come after the other local ones.
  std::pmr::map<int, Lane> gpu_lanes_{&context_.memory};
  std::vector<Lane*> busy_lanes_;
  List<Chunk, &Chunk::hook> copying_;
  std::vector<int> free_tags_;
  int tags_ = 0;
  std::size_t on_the_wire_ = 0;
};

}  // namespace towline
