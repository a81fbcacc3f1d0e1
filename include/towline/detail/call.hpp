#pragma once

#include <cstdint>
#include <memory>

#include <towline/buffer.hpp>
#include <towline/detail/elements.hpp>
#include <towline/detail/storage.hpp>
#include <towline/options.hpp>

namespace towline::detail {

/// The one list of collectives: the name, the `Layout` of `in` and of `out`, and the traits. It makes the enumerators
/// below, the rows of the library's table of kinds, and the calls of the planning functions, `plan_<name>`.
/// A change to it needs a new `protocol_version`.
// clang-format off
#define TOWLINE_COLLECTIVES(X)                           \
  X(barrier,        none,    none,    plain)             \
  X(broadcast,      none,    whole,   rooted)            \
  X(all_reduce,     none,    whole,   reducing)          \
  X(reduce,         none,    whole,   rooted | reducing) \
  X(gather,         whole,   even,    rooted)            \
  X(scatter,        even,    whole,   rooted)            \
  X(all_gather,     whole,   even,    plain)             \
  X(reduce_scatter, even,    whole,   reducing)          \
  X(all_to_all,     even,    even,    plain)             \
  X(gather_v,       whole,   counted, rooted)            \
  X(scatter_v,      counted, whole,   rooted)            \
  X(all_gather_v,   whole,   counted, plain)             \
  X(all_to_all_v,   counted, counted, plain)             \
  X(scan,           none,    whole,   reducing | prefix) \
  X(exclusive_scan, none,    whole,   reducing | prefix) \
  X(split,          whole,   even,    plain)
// clang-format on

enum class Kind : std::uint8_t {
  send,
  recv,
  recv_vector,
  recv_message,
  mpi_call,
  inspect,  ///< A look at the engine, as for `Runtime::pending`.
  greet,    ///< Meets all the channel's ranks, so that those which have left say so.
  abort,
  withdraw,
  close,
  forget,  ///< The last handle of a closed channel is gone.
#define TOWLINE_ENUMERATOR(name, ...) name,
  TOWLINE_COLLECTIVES(TOWLINE_ENUMERATOR)
#undef TOWLINE_ENUMERATOR
};

/// Which of its forms a reduction has. Ranks need not agree on it.
enum class Form : std::uint8_t {
  usual,
  out_of_place,  ///< It has an `in` too.
  value,         ///< Its `out` is one element, which is copied at the call, and whose result goes to the future.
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
  Form form = Form::usual;
  std::unique_ptr<Storage>* storage = nullptr;  ///< The operation takes it. A receive's is a `MessageStorage`.
};

}  // namespace towline::detail
