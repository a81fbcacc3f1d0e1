#pragma once

#include <string>
#include <string_view>

#include <spdlog/fmt/fmt.h>
#include <boost/locale/utf.hpp>

#include "progress/base/time.hpp"

namespace towline {

/// Users' text, made safe for a terminal: control characters and bytes that are not UTF-8 are written as `\xNN`.
inline std::string printable(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string result;
  while (!text.empty()) {
    const char* end = text.begin();
    const utf::code_point letter = utf::utf_traits<char>::decode(end, text.end());
    const bool is_control = letter < 0x20 || (letter >= 0x7f && letter <= 0x9f);
    if (utf::is_valid_codepoint(letter) && !is_control) {
      result.append(text.begin(), end);
      text = {end, text.end()};
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return result;
}

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(spaces)));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

inline std::string quote(std::string_view text) { return '"' + printable(text) + '"'; }

inline std::string seconds(Time time) {
  const double value = std::chrono::duration<double>(time).count();
  return fmt::format("{:.{}f} s", value, value < 1 ? 3 : 1);
}

}  // namespace towline
