#include <array>
#include <cstdio>

#include <towline/towline.hpp>

int main() {
  const towline::Runtime runtime;
  const towline::Comm world = runtime.world();
  std::array value{world.rank() + 1};
  world.all_reduce(value, towline::Op::sum).get();
  std::printf("the sum over %d ranks is %d\n", world.size(), value[0]);
}
