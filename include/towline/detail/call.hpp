#pragma once

#include <cstdint>

#include <towline/buffer.hpp>
#include <towline/detail/elements.hpp>
#include <towline/options.hpp>

namespace towline::detail {

/// Each has a row in the library's table of kinds.
enum class Kind : std::uint8_t {
  send,
  recv,
  recv_message,
  mpi_call,
  inspect,  ///< `Runtime::pending` at work.
  abort,
  close,
  forget,  ///< The last handle of a closed channel is gone.
  barrier,
  broadcast,
  all_reduce,
  reduce,
  gather,
  scatter,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather_v,
  scatter_v,
  all_gather_v,
  all_to_all_v,
};

/// The arguments of any operation, unchecked and with their types erased.
struct Call {
  Kind kind = Kind::barrier;
  Elements in{};   ///< Only read.
  Elements out{};  ///< Written, and also read by the operations that work in place.
  int rank = 0;    ///< The destination, source or root.
  Op op = Op::sum;
  const Integers* in_counts = nullptr;
  const Integers* out_counts = nullptr;
  bool owns_buffers = false;  ///< They were moved into the call.
};

}  // namespace towline::detail
