#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <towline/towline.hpp>

#include "support/catch.hpp"

/// Requires that `action` throws an Error with this code and all these parts in its message, and returns the message.
template <class F>
std::string expect_error(towline::Errc code, F&& action, std::initializer_list<std::string_view> parts = {}) {
  try {
    action();
  } catch (const towline::Error& error) {
    std::string message = error.what();
    INFO(message);
    REQUIRE(std::string(to_string(error.code())) == std::string(to_string(code)));
    for (const std::string_view part : parts) {
      INFO("expected part: " << part);
      const bool found = message.find(part) != std::string::npos;
      REQUIRE(found);
    }
    return message;
  }
  FAIL("expected the error " << to_string(code));
  return {};
}
