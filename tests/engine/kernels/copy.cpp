#include "progress/kernels/copy.hpp"

#include "support/catch.hpp"
#include "support/pattern.hpp"

TEST_CASE("a copy writes its bytes and no others, at any length and alignment") {
  const auto copy = GENERATE(&towline::copy_ahead, &towline::copy_streaming);
  const Bytes from = pattern(9000, 1);
  for (const std::size_t bytes : {0, 1, 63, 1024, 1025, 1088, 4095, 4096, 8191}) {
    for (std::size_t offset = 0; offset < 70; offset += 3) {
      Bytes to(9000), expected(9000);
      std::copy_n(&from[5], bytes, &expected[offset]);
      copy(&to[offset], &from[5], bytes);
      REQUIRE(to == expected);
    }
  }
}
