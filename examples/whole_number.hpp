#pragma once

#include <charconv>
#include <stdexcept>
#include <string>

/// The value of the argument `name`.
inline int whole_number(const std::string& name, const std::string& text, int least) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || number < least)
    throw std::invalid_argument(name + " takes a whole number from " + std::to_string(least) + " up, not '" + text +
                                "'");
  return number;
}
