// An outside program that calls MPI itself, which works only if it got the same MPI as the library.
#include <array>
#include <cstdio>

#include <towline/mpi.hpp>

int main() {
  int level = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level) != MPI_SUCCESS) return 1;
  {
    const towline::Runtime runtime = towline::mpi::start(MPI_COMM_WORLD);
    const towline::Comm world = runtime.world();
    std::array sum{world.rank() + 1};
    world.all_reduce(sum, towline::Op::sum).get();
    std::printf("the sum over %d ranks is %d\n", world.size(), sum[0]);
  }
  return MPI_Finalize();
}
