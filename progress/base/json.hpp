#pragma once

#include <nlohmann/json.hpp>

namespace towline {

using Json = nlohmann::ordered_json;

/// One line of ASCII, so that no control character reaches a terminal. Bytes that are not UTF-8 become U+FFFD.
inline std::string to_line(const Json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace towline
