#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <towline/detail/call.hpp>

namespace towline {

using detail::Kind;

/// Which part of the engine runs an operation.
enum class Family : std::uint8_t { unknown, send, receive, collective, mpi_call, control };

/// How a call's `in` or `out` is divided. Where a call has a root, only the root has the divided buffer.
enum class Layout : std::uint8_t { none, whole, even, counted };

/// What the argument checks, the reports and the parser know of one kind of operation.
struct KindRow {
  /// Whether it takes a root, takes an `Op`, and combines only the ranks up to its own.
  enum Trait : std::uint8_t { plain = 0, rooted = 1, reducing = 2, prefix = 4 };

  Kind kind{};
  std::string_view name{};
  Family family = Family::unknown;
  Layout in = Layout::none;
  Layout out = Layout::none;
  std::uint8_t traits = plain;
};

inline constexpr auto kind_rows = [] {
  using enum Layout;
  using enum KindRow::Trait;
#define TOWLINE_ROW(name, in, out, traits) {Kind::name, #name, Family::collective, in, out, traits},
  return std::to_array<KindRow>({
      {Kind::send, "send", Family::send, whole, none},
      {Kind::recv, "recv", Family::receive, none, whole},
      {Kind::recv_vector, "recv_vector", Family::receive},
      {Kind::recv_message, "recv_message", Family::receive},
      {Kind::mpi_call, "mpi::submit", Family::mpi_call},
      {Kind::inspect, "inspect", Family::control},
      {Kind::greet, "greet", Family::control},
      {Kind::abort, "abort", Family::control},
      {Kind::withdraw, "withdraw", Family::control},
      {Kind::close, "close", Family::control},
      {Kind::forget, "forget", Family::control},
      TOWLINE_COLLECTIVES(TOWLINE_ROW)  // The table is in towline/detail/call.hpp.
  });
#undef TOWLINE_ROW
}();

inline constexpr auto rows_by_kind = [] {
  std::array<KindRow, 256> rows{};
  for (const KindRow& row : kind_rows) rows[static_cast<std::size_t>(row.kind)] = row;
  return rows;
}();

/// Any byte may come off the wire as a kind. One that has no row is of the family `unknown`.
constexpr const KindRow& row_of(Kind kind) { return rows_by_kind[static_cast<std::size_t>(kind)]; }

inline std::string_view name_of(Kind kind) { return row_of(kind).name; }
// Every small message asks these three many times, so they go by the order of the enumerators and not by the table.
constexpr bool is_collective(Kind kind) { return kind > Kind::forget; }
constexpr bool is_receive(Kind kind) { return kind >= Kind::recv && kind <= Kind::recv_message; }
constexpr bool is_point_to_point(Kind kind) { return kind <= Kind::recv_message; }
inline bool has_root(Kind kind) { return (row_of(kind).traits & KindRow::rooted) != 0; }
inline bool reduces(Kind kind) { return (row_of(kind).traits & KindRow::reducing) != 0; }
inline bool scans(Kind kind) { return (row_of(kind).traits & KindRow::prefix) != 0; }
inline bool has_counts(Kind kind) { return row_of(kind).in == Layout::counted || row_of(kind).out == Layout::counted; }

}  // namespace towline
