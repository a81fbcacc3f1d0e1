// A world with no launcher. Start its ranks like this:
//
//   folder=$(mktemp -d)
//   for rank in 0 1 2; do towline-shell-loop "$folder" $rank 3 & done; wait

#include <cstdio>

#include "meeting.hpp"
#include "whole_number.hpp"

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: towline-shell-loop FOLDER RANK RANKS");
  const towline::Runtime runtime =
      meet_in(argv[1], whole_number("RANK", argv[2], 0), whole_number("RANKS", argv[3], 1));
  const towline::Comm world = runtime.world();
  const int sum = world.all_reduce_value(world.rank(), towline::Op::sum).get();
  std::printf("rank %d of %d: the ranks add up to %d\n", world.rank(), world.size(), sum);
} catch (const std::exception& error) {
  std::fprintf(stderr, "towline-shell-loop: %s\n", error.what());
  return 1;
}
