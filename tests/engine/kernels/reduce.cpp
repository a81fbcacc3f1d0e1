#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "progress/kernels/reduce.hpp"
#include "progress/wire/signature.hpp"
#include "support/catch.hpp"

using namespace towline;

namespace {

template <class T>
T combined(Op op, T a, T b) {
  T result{};
  kernel_for(detail::type_of<T>(), op)(&result, &a, &b, sizeof(T), {});
  return result;
}

/// Checks every value against its neighbours: the midpoint goes to the even one, and anything else to the nearer.
template <class Half>
void check_rounding(int infinity) {
  const auto value = [](int bits) { return static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits))); };
  int wrong = 0;
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float low = value(bits);
    const float high = value(bits + 1);
    const float middle = low + (high - low) / 2;
    const bool right = low < high && Half(low).bits == bits && Half(-low).bits == (bits | 0x8000) &&
                       Half(middle).bits == bits + bits % 2 && Half(std::nextafter(middle, low)).bits == bits &&
                       Half(std::nextafter(middle, high)).bits == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(static_cast<float>(Half(1.0F)) == 1.0F);
  CHECK(Half(std::numeric_limits<float>::max()).bits == infinity);
  CHECK(std::isinf(value(infinity)));
  CHECK(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U)))));
}

}  // namespace

TEST_CASE("half types round to nearest, ties to even") {
  check_rounding<float16>(0x7c00);
  check_rounding<bfloat16>(0x7f80);
}

TEST_CASE("kernels give the same bits in either operand order, in place, and on either instruction set") {
  constexpr std::size_t bytes = 8 * 1237;
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> a(bytes / 8);
  std::vector<std::uint64_t> b(bytes / 8);
  for (int type = static_cast<int>(Type::boolean); type <= static_cast<int>(Type::float64); ++type) {
    for (auto* words : {&a, &b}) {
      for (std::uint64_t& word : *words) {
        // Random bits, with plenty of NaNs and of zeros of both signs.
        const std::array masks{~std::uint64_t{0}, std::uint64_t{0x8000'0000'8000'0000}, std::uint64_t{1} << 63};
        word = random() % 4 == 0 ? random() | 0x7ff0'7f00'7f80'7f80 : random() & masks.at(random() % 3);
        if (static_cast<Type>(type) == Type::boolean) word &= 0x0101'0101'0101'0101;
      }
    }
    for (int op = 0; op <= static_cast<int>(Op::bit_xor); ++op) {
      INFO(name_of(static_cast<Type>(type)) << " " << name_of(static_cast<Op>(op)));
      const Kernel best = kernel_for(static_cast<Type>(type), static_cast<Op>(op));
      const Kernel portable = kernel_for(static_cast<Type>(type), static_cast<Op>(op), Instructions::portable);
      REQUIRE((best == nullptr) == (portable == nullptr));
      if (best == nullptr) continue;
      for (const int total : {3, 7}) {
        std::vector<std::uint64_t> expected(a.size());
        portable(expected.data(), a.data(), b.data(), bytes, {2, 1, total});
        std::vector<std::uint64_t> swapped = b;
        best(swapped.data(), swapped.data(), a.data(), bytes, {1, 2, total});
        std::vector<std::uint64_t> into_second = b;
        best(into_second.data(), a.data(), into_second.data(), bytes, {2, 1, total});
        std::vector<std::uint64_t> in_place = a;
        std::vector<std::uint64_t> written_back = b;
        best(in_place.data(), in_place.data(), written_back.data(), bytes,
             {.first = 2, .total = total, .write_back = true});
        CHECK((in_place == expected && written_back == expected));
        CHECK((swapped == expected && into_second == expected));
      }
    }
  }
}

TEST_CASE("kernels treat the edge cases as documented") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  CHECK(std::isnan(combined(Op::min, nan, 1.0F)));
  CHECK(std::isnan(combined(Op::max, 1.0F, nan)));
  CHECK(std::signbit(combined(Op::min, 0.0, -0.0)));
  CHECK(!std::signbit(combined(Op::max, -0.0, 0.0)));
  CHECK(combined<std::int8_t>(Op::sum, 100, 100) == -56);
  CHECK(combined<std::uint16_t>(Op::product, 65535, 65535) == 1);
  CHECK(combined(Op::avg, -3, -4) == -3);
  CHECK(combined(Op::sum, true, true));
  CHECK(!combined(Op::bit_xor, true, true));
  CHECK(static_cast<float>(combined<float16>(Op::avg, 60000, 60000)) == 60000);
}
