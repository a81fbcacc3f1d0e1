#pragma once

#include <array>
#include <memory>

#include "progress/base/list.hpp"
#include "progress/device/device.hpp"
#include "progress/kernels/reduce.hpp"
#include "progress/wire/transfer_envelopes.hpp"

namespace towline {

struct HeldMessage;
struct Request;

/// The way that a transfer's bytes take at this end. transfer/route.hpp chooses it.
enum class Route : std::uint8_t {
  undecided,    ///< An end is gated, or no message has matched.
  eager,        ///< At once and whole: with their envelope, or as a small local copy.
  fetched,      ///< At a receiver only: a small message is pulled whole, and comes in an envelope.
  chunks,       ///< In chunks from host memory, or into it: through MPI, or out of a shared slot.
  staged,       ///< In chunks that a GPU copies to or from a shared slot, or else pinned memory.
  direct,       ///< In chunks that MPI moves to or from device memory.
  host_copy,    ///< They are on this rank already, and go a chunk at a time.
  staged_copy,  ///< The same, through pinned memory.
  device_copy,  ///< The same, from device memory to device memory.
};

/// One message or local copy of a request. It is open from its start until nothing refers to its buffers.
struct Transfer {
  /// Whether it has moved all that it will, and nothing refers to its buffers.
  [[nodiscard]] bool over() const { return chunks == 0 && (stopped || finished_bytes >= bytes); }
  /// Whether it cannot end without its peer. A message that is here whole needs its sender no more.
  [[nodiscard]] bool needs_peer() const;

  Request* request = nullptr;
  int peer = 0;  ///< A world rank.
  Route route = Route::undecided;
  bool open = false;
  bool outgoing = false;
  bool stopped = false;     ///< It starts no more chunks.
  bool forwarded = false;   ///< The next round of its collective sends on what it has brought.
  std::uint32_t round = 0;  ///< Of a collective's, counted without gaps.
  std::size_t bytes = 0;
  Memory from{};
  Memory to{};
  Memory operand{};         ///< A reduction combines this with what comes in.
  Kernel kernel = nullptr;  ///< Null unless it reduces.
  Shares shares{};

  std::uint32_t chunks = 0;     ///< Started, and not yet let go by MPI and the GPU.
  std::uint64_t id = 0;         ///< Of a rendezvous send.
  HeldMessage* held = nullptr;  ///< What a receive matched.
  std::size_t started_bytes = 0;
  std::size_t finished_bytes = 0;
  Hook hook{};  ///< Among the receives that want a chunk, or wait to fetch.
};

/// A held message's place in one list.
struct Link {
  Hook hook;
  HeldMessage* held = nullptr;
};
using Links = List<Link, &Link::hook>;

/// A message that outlives its packet: it is unexpected, or waits for a gate or its chunks.
struct HeldMessage {
  wire::Body body{};        ///< Its payload is stored behind this struct.
  wire::Address address{};  ///< Unless it is a collective's.
  int peer = 0;
  bool repaid = false;  ///< Its sender has its credit back already.
  std::uint64_t serial = 0;
  Transfer* taker = nullptr;
  std::unique_ptr<Failure> failure{};  ///< The sender's, for whichever receive matches it.
  std::array<Link, 4> links{};         ///< One for each way that a receive can use wildcards.
};

inline bool Transfer::needs_peer() const { return open && (held == nullptr || !held->body.eager()); }

}  // namespace towline
