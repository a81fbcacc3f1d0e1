#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include <towline/log.hpp>

namespace towline {

/// How MPI reaches other hosts.
enum class LinkKind : std::uint8_t { automatic, tcp, rdma };

/// A runtime's settings. The environment variable `TOWLINE_` + a field's name in capitals overrides that field.
struct Config {
  // These four shape the wire or an algorithm, so all ranks must agree on them.

  /// The largest payload that rides with its envelope. Larger ones wait for their receive.
  std::size_t eager_bytes = 8 << 10;
  /// The most payload that this rank holds for one peer's messages before their receives are posted. For all
  /// peers together it holds 16 times as much.
  std::size_t credit_bytes = 4 << 20;
  /// Large payloads move in pieces of this size.
  std::size_t chunk_bytes = 512 << 10;
  /// Collectives up to this size take the fewest steps, and larger ones move the fewest bytes.
  std::size_t small_collective_bytes = 32 << 10;

  /// The size of the chunks from another host, if this one has no RDMA adapter and `chunk_bytes` is larger. In a
  /// joined world they grow from there on a fast link.
  std::size_t tcp_chunk_bytes = 60 << 10;
  /// The most that is on its way from one peer, in chunks of `chunk_bytes`. A link that needs less gets less.
  std::size_t window_chunks = 16;
  /// Requests that can wait for the progress thread before a submitter has to.
  std::size_t queue_capacity = 8192;

  /// For collectives that give none of their own, and for how long shutdown waits for a rank that does not answer.
  std::chrono::nanoseconds timeout = std::chrono::minutes(10);
  /// When a late operation logs its report.
  std::chrono::nanoseconds report_after = std::chrono::seconds(30);
  /// How long MPI or a GPU may keep a failed operation's buffers before the job is aborted.
  std::chrono::nanoseconds abort_after = std::chrono::seconds(30);

  /// The progress thread's longest sleep while operations are pending, if it has MPI or a GPU to poll.
  std::chrono::nanoseconds max_sleep = std::chrono::milliseconds(2);
  /// The progress thread never sleeps or yields. Give it a core of its own with `progress_cpu`.
  bool spin = false;
  /// Pins the progress thread to this one of the CPUs that the rank may use, counted from 0. With -1 it is not pinned.
  int progress_cpu = -1;

  std::size_t max_pending = 1 << 22;
  std::size_t max_channels = 1 << 20;
  /// The most that `recv_message` allocates.
  std::size_t max_message_bytes = std::size_t{4} << 30;

  /// Whether to load the CUDA driver, if there is one. Without it every buffer counts as host memory.
  bool cuda = true;
  /// Hands device pointers to a CUDA-aware MPI for the chunks that need no reduction.
  bool cuda_direct = false;
  /// The pinned memory for staging, allocated on the first use of device memory. At least three chunks.
  std::size_t pinned_bytes = 24 << 20;

  /// Accepts a world of one rank although the launcher started several tasks.
  bool allow_singletons = false;
  LogLevel log_level = LogLevel::warning;
  /// The file to write a timeline to, or empty for none.
  std::string trace{};

  /// For sends, and receives from a named rank, that give no timeout of their own.
  std::chrono::nanoseconds message_timeout = std::chrono::nanoseconds::max();
  /// Ranks of one host talk through shared memory. Without it everything goes through MPI, and gives the same bits.
  bool shared_memory = true;
  /// Collectives follow the placement of the ranks, and so do the last bits of a floating-point sum. All ranks must
  /// agree.
  bool node_aware = true;
  /// Affects only speed. `automatic` takes it to be TCP unless this host has an RDMA adapter.
  LinkKind link = LinkKind::automatic;
  /// Answers `towline-status`, for the same user only.
  bool status = true;

  /// A rank is lost once it has been silent this long, while an operation that is being given up needs its answer.
  /// In a joined world it is also lost once its host has not answered for this long.
  std::chrono::nanoseconds lost_after = std::chrono::seconds(10);

  /// The name or address of the network interface on which an `Endpoint` listens. If it is empty, one is guessed.
  std::string interface {};
};

}  // namespace towline
