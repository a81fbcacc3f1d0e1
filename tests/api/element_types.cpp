// A receive checks the element type of its message.

#include <array>
#include <cstdint>

#include "api/job.hpp"

namespace {

struct TwoFloats {
  float x;
  float y;
};

/// Sends `bytes` of `Sent` around the ring, and receives them into `room` bytes of `Received`. Requires that the send
/// succeeds, and that the data is right if the receive does too. Returns the receive, which is ready.
template <class Sent, class Received>
Future<void> pass_typed(const Job& job, std::size_t bytes, std::size_t room, bool receive_first) {
  Bytes out = pattern(bytes, job.rank), in(room);
  const auto receive = [&] {
    return job.world.recv(Buffer(reinterpret_cast<Received*>(in.data()), room / sizeof(Received)), job.left);
  };
  Future<void> received;
  if (receive_first) {
    received = receive();
    job.meet();
  }
  const auto sent = job.world.send(Buffer(reinterpret_cast<Sent*>(out.data()), bytes / sizeof(Sent)), job.right);
  if (!receive_first) {
    job.flush(job.world);
    received = receive();
  }
  REQUIRE(!failure(sent));
  if (!failure(received)) REQUIRE(is_pattern(std::span(in).first(bytes), bytes, job.left));
  return received;
}

/// A small and a large size, in whole elements of any type.
std::array<std::size_t, 2> typed_sizes(const Job& job) { return {16, job.large / 16 * 16}; }

template <class Sent, class Received>
void require_types_mismatch(const Job& job, std::initializer_list<std::string_view> names) {
  for (const std::size_t bytes : typed_sizes(job)) {
    for (const bool receive_first : {true, false}) {
      CAPTURE(bytes, receive_first);
      expect_failure(Errc::mismatch, pass_typed<Sent, Received>(job, bytes, bytes, receive_first), names);
    }
  }
}

template <class One, class Other>
void require_types_match(const Job& job) {
  for (const std::size_t bytes : typed_sizes(job)) {
    CAPTURE(bytes, sizeof(One), sizeof(Other));
    REQUIRE(!failure(pass_typed<One, Other>(job, bytes, bytes, true)));
    REQUIRE(!failure(pass_typed<Other, One>(job, bytes, bytes, false)));
  }
}

}  // namespace

TEST_CASE("a receive of another element type fails with both names, and the send succeeds") {
  const Job job;
  require_types_mismatch<double, float>(job, {"float64", "float32"});
  require_types_mismatch<towline::bfloat16, towline::float16>(job, {"bfloat16", " float16"});
  require_types_mismatch<std::int32_t, float>(job, {"int32", "float32"});
  require_types_mismatch<std::int32_t, std::int64_t>(job, {"int32", "int64"});
  job.require_usable(job.world);
}

TEST_CASE("doubles that are received as equally many floats are a mismatch, though they also do not fit") {
  const Job job;
  for (const std::size_t bytes : typed_sizes(job)) {
    expect_failure(Errc::mismatch, pass_typed<double, float>(job, bytes, bytes / 2, true), {"float64", "float32"});
  }
}

TEST_CASE("bytes and structs match any element type, and an integer's sign does not count") {
  const Job job;
  require_types_match<std::byte, double>(job);
  require_types_match<char, float>(job);
  require_types_match<unsigned char, towline::float16>(job);
  require_types_match<TwoFloats, double>(job);
  require_types_match<TwoFloats, std::int32_t>(job);
  require_types_match<std::int16_t, std::uint16_t>(job);
  require_types_match<std::int32_t, std::uint32_t>(job);
  require_types_match<std::int64_t, std::uint64_t>(job);
}

TEST_CASE("a mismatch uses up one message, and recv_message takes the next whatever its type") {
  const Job job;
  for (const std::size_t bytes : typed_sizes(job)) {
    CAPTURE(bytes);
    const std::vector first(bytes / sizeof(double), 1.0), second(first.size(), 2.0);
    std::vector<float> floats(bytes / sizeof(float));
    const auto first_sent = job.world.send(first, job.right);
    const auto second_sent = job.world.send(second, job.right);
    const auto refused = job.world.recv(floats, any_source, {.tag = any_tag});
    const auto taken = job.world.recv_message(job.left);
    REQUIRE(!failure(when_all(first_sent, second_sent, taken)));
    expect_failure(Errc::mismatch, refused, {"float64", "float32"});
    REQUIRE(same_bytes(taken.get().data, std::as_bytes(std::span(second))));
  }
}
