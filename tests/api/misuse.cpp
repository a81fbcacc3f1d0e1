// Code that must not compile. `judge-misuse` reads what the compiler says after each EXPECT.

#include <array>
#include <list>
#include <span>

#include <towline/towline.hpp>

#define EXPECT(words) static_assert(false, "expect <" words ">")

using namespace towline;
using Floats = std::vector<float>;

struct Point {
  float x, y;
};

void data(const Comm& comm, float* pointer, void* untyped, float scalar, Floats& floats, const Floats& constant,
          std::vector<int>& integers, std::vector<Point>& points, std::vector<std::string>& strings,
          std::list<int>& list, std::vector<bool>& bits) {
  EXPECT("is_contiguous_range");
  comm.send(pointer, 0);
  EXPECT("is_contiguous_range");
  comm.all_reduce(scalar, Op::sum);
  EXPECT("is_contiguous_range");
  comm.send(list, 0);
  EXPECT("is_contiguous_range");
  comm.recv(bits, 0);
  EXPECT("has_trivially_copyable_elements");
  comm.send(strings, 0);
  EXPECT("outlives_the_call");
  comm.recv(Floats(4), 0);
  EXPECT("outlives_the_call");
  comm.all_gather(std::array{1.0F}, floats);
  EXPECT("can_be_kept");
  comm.send(std::initializer_list<int>{1, 2}, 0);
  EXPECT("is_writable");
  comm.recv(constant, 0);
  EXPECT("is_writable");
  comm.broadcast(std::span(constant), 0);
  EXPECT("has_reducible_elements");
  comm.all_reduce(points, Op::sum);
  EXPECT("have_one_element_type");
  comm.all_gather(floats, integers);
  EXPECT("cast the pointer");
  [[maybe_unused]] const Buffer bytes{untyped, 4};
}

void values(const Comm& comm, Floats& floats, const Floats& constant, std::vector<Point>& points, Point point) {
  EXPECT("is_writable");
  comm.all_reduce(floats, constant, Op::sum);
  EXPECT("has_reducible_elements");
  comm.scan(points, Op::sum);
  EXPECT("is_number");
  comm.all_reduce_value(point, Op::sum).wait();
  EXPECT("is_plain_value");
  comm.all_gather_value("text").wait();
  EXPECT("is_not_bool");
  comm.all_gather_value(true).wait();
  EXPECT("is_plain_value");
  comm.recv_vector<std::string>(0);
}

void options(const Comm& comm, Options& stored) {
  EXPECT("needs a unit");
  comm.barrier({.timeout = 5});
  EXPECT("would be gone");
  stored.keep_alive = std::make_shared<int>();
}

void continuations(const Future<void>& sent, const Future<Message>& heard) {
  EXPECT("must take the value");
  heard.then([](int) {});
  EXPECT("must take the value");
  heard.then([](Message&) {});
  EXPECT("must take the value");
  sent.then([](const Future<void>&) {});
  EXPECT("must take the value");
  heard.then([](auto task) { task(); }, [](Status) {});
  EXPECT("must take the future");
  heard.on_ready([](const Message&) {});
}

// These two are warnings, since they can be meant.
void runtimes() {
  EXPECT("shuts down at the end of the statement");
  [[maybe_unused]] const Comm world = Runtime().world();
  EXPECT("nodiscard");
  Runtime{};
}
