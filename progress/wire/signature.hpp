#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <towline/error.hpp>

#include "progress/wire/kinds.hpp"

namespace towline {

using detail::Type;

/// What a call was. For a collective it is the part that all ranks must agree on, and travels with every message.
/// A text goes with it: the label, and after that a few of the counts of an `all_gather_v`, for people to read.
struct Signature {
  std::uint64_t count = 0;   ///< Elements, per rank where buffers are divided evenly. Bytes for opaque types.
  std::uint64_t digest = 0;  ///< Of the counts of an `all_gather_v`.
  std::int32_t rank = 0;     ///< The root, destination or source.
  std::int32_t tag = 0;
  std::uint16_t label_bytes = 0;
  Kind kind = Kind::barrier;
  Type type = Type::opaque;
  Op op = Op::sum;

  bool operator==(const Signature&) const = default;
  void fields(auto& visit) { visit(count, digest, rank, tag, label_bytes, kind, type, op); }
};

// Any byte may come off the wire as one of these.
constexpr bool is_valid(Kind kind) { return row_of(kind).family != Family::unknown; }
constexpr bool is_valid(Type type) { return type <= Type::float64; }
constexpr bool is_valid(Op op) { return op <= Op::bit_xor; }
constexpr bool is_valid(Errc code) { return code <= Errc::peer_lost; }

std::string_view name_of(Type type);
std::string_view name_of(Op op);

/// Whether elements that were sent as one type may be received as the other. Bytes and structs match anything, and an
/// integer's sign does not count.
bool are_compatible(Type sent, Type received);

/// The call as reports show it, such as `reduce(4 x float32, sum, root 1, label "loss")`.
std::string describe(const Signature& signature, std::string_view text);

}  // namespace towline
