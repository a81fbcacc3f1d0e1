#include "progress/wire/signature.hpp"

#include <array>

#include "progress/base/text.hpp"

namespace towline {
namespace {

Type without_sign(Type type) {
  switch (type) {
    case Type::int8: return Type::uint8;
    case Type::int16: return Type::uint16;
    case Type::int32: return Type::uint32;
    case Type::int64: return Type::uint64;
    default: return type;
  }
}

bool is_raw(Type type) { return type == Type::opaque || without_sign(type) == Type::uint8; }

}  // namespace

bool are_compatible(Type sent, Type received) {
  return is_raw(sent) || is_raw(received) || without_sign(sent) == without_sign(received);
}

std::string_view name_of(Type type) {
  static constexpr std::array names{"byte",   "bool",  "int8",   "uint8",   "int16",    "uint16",  "int32",
                                    "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"};
  return names.at(static_cast<std::size_t>(type));
}

std::string_view name_of(Op op) {
  static constexpr std::array names{"sum", "avg", "product", "min", "max", "bit_and", "bit_or", "bit_xor"};
  return names.at(static_cast<std::size_t>(op));
}

std::string describe(const Signature& signature, std::string_view text) {
  const Kind kind = signature.kind;
  std::string arguments;
  const auto add = [&](std::string_view argument) { (arguments += arguments.empty() ? "" : ", ") += argument; };
  const auto or_any = [](int value) { return value < 0 ? "any" : std::to_string(value); };

  const bool has_buffers = row_of(kind).in != Layout::none || row_of(kind).out != Layout::none;
  if (has_counts(kind) || (kind == Kind::recv_vector && signature.type != Type::opaque)) {
    add(name_of(signature.type));
  } else if (has_buffers && kind != Kind::split) {
    add(fmt::format("{} x {}", signature.count, name_of(signature.type)));
  }
  if (text.size() > signature.label_bytes) add(text.substr(signature.label_bytes));
  if (reduces(kind)) add(name_of(signature.op));
  if (has_root(kind)) add(fmt::format("root {}", signature.rank));
  if (kind == Kind::send) add(fmt::format("to rank {}", signature.rank));
  if (is_receive(kind)) add(signature.rank < 0 ? "from any rank" : fmt::format("from rank {}", signature.rank));
  if (is_point_to_point(kind) || signature.tag != 0) add("tag " + or_any(signature.tag));
  if (signature.label_bytes > 0) add("label " + quote(text.substr(0, signature.label_bytes)));
  return fmt::format("{}({})", name_of(kind), arguments);
}

}  // namespace towline
