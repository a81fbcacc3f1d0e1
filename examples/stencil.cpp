// Heat spreads over a plate whose top edge is hot, by Jacobi's method. Each rank has a band of rows, and computes its
// interior while the halos travel. The same solver then runs on plain MPI, and on one rank, and all three must agree.
//
//   mpirun -n 2 towline-stencil [CELLS ON A SIDE] [SWEEPS]

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <span>

#include <towline/towline.hpp>

#include "whole_number.hpp"

namespace {

using towline::Op;

/// Rows 1 to `rows` are the rank's own. Row 0 and the one after the last are the halos, or the plate's edges.
class Band {
 public:
  Band(int height, int width, bool at_top) : rows(height), width_(width), now_((rows + 2) * width_) {
    if (at_top) std::ranges::fill(row(0), 100);
    next_ = now_;
  }

  std::span<double> row(int index) { return std::span(now_).subspan(index * width_, width_); }
  std::span<double> own_cells() { return std::span(now_).subspan(width_, rows * width_); }

  void relax_interior() { relax(2, rows - 1); }
  /// Needs the halos, and ends the sweep.
  void relax_borders() {
    relax(1, 1);
    relax(rows, rows);
    now_.swap(next_);
  }
  [[nodiscard]] double last_change() const {
    double largest = 0;
    for (std::size_t cell = width_; cell < (rows + 1) * width_; ++cell)
      largest = std::max(largest, std::abs(now_[cell] - next_[cell]));
    return largest;
  }

  const int rows;

 private:
  void relax(int first, int last) {
    for (int index = first; index <= last; ++index) {
      for (std::size_t cell = index * width_ + 1; cell + 1 < (index + 1) * width_; ++cell)
        next_[cell] = (now_[cell - 1] + now_[cell + 1] + now_[cell - width_] + now_[cell + width_]) / 4;
    }
  }

  std::size_t width_;
  std::vector<double> now_;
  std::vector<double> next_;
};

void sweep_with_towline(const towline::Comm& ranks, Band& band) {
  std::vector<towline::Future<void>> halos;
  const auto exchange = [&](int peer, int own_row, int halo_row) {
    if (peer < 0 || peer == ranks.size()) return;
    halos.push_back(ranks.recv(band.row(halo_row), peer));
    halos.push_back(ranks.send(band.row(own_row), peer));
  };
  exchange(ranks.rank() - 1, 1, 0);
  exchange(ranks.rank() + 1, band.rows, band.rows + 1);
  band.relax_interior();
  towline::when_all(std::move(halos)).get();
  band.relax_borders();
}

void check(int code) {
  if (code != MPI_SUCCESS) throw std::runtime_error("an MPI call failed with code " + std::to_string(code));
}

void sweep_with_mpi(int rank, int size, Band& band) {
  std::vector<MPI_Request> halos;
  const auto width = static_cast<int>(band.row(0).size());
  const auto exchange = [&](int peer, int own_row, int halo_row) {
    if (peer < 0 || peer == size) return;
    check(MPI_Irecv(band.row(halo_row).data(), width, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &halos.emplace_back()));
    check(MPI_Isend(band.row(own_row).data(), width, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &halos.emplace_back()));
  };
  exchange(rank - 1, 1, 0);
  exchange(rank + 1, band.rows, band.rows + 1);
  band.relax_interior();
  check(MPI_Waitall(static_cast<int>(halos.size()), halos.data(), MPI_STATUSES_IGNORE));
  band.relax_borders();
}

/// The slowest rank's time, in seconds.
double time_sweeps(const towline::Comm& ranks, int sweeps, const std::function<void()>& sweep) {
  ranks.barrier().get();
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < sweeps; ++done) sweep();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return ranks.all_reduce_value(time.count(), Op::max).get();
}

/// Rank 0 solves the whole plate alone, and each rank compares its band with its rows of that.
bool equals_one_ranks_result(const towline::Comm& world, Band& band, int side, int sweeps) {
  std::array first_row{band.rows};
  world.exclusive_scan(first_row, Op::sum).get();
  const std::vector<int> first_rows = world.all_gather_value(first_row[0]).get();
  const towline::Comm alone = world.split(world.rank() == 0 ? 0 : -1, 0).get();
  const auto expected = world.recv_vector<double>(0, {.timeout = towline::no_timeout});
  if (alone.valid()) {
    Band plate(side, side, true);
    for (int done = 0; done < sweeps; ++done) sweep_with_towline(alone, plate);
    for (int rank = 0; rank < world.size(); ++rank) {
      const std::size_t first = first_rows[rank];
      const std::size_t end = rank + 1 < world.size() ? first_rows[rank + 1] : side;
      world.send(plate.own_cells().subspan(first * side, (end - first) * side), rank).get();
    }
  }
  return std::ranges::equal(band.own_cells(), expected.get().data);
}

bool solve(const towline::Comm& world, int side, int sweeps) {
  const int rank = world.rank();
  const int rows = side / world.size() + (rank < side % world.size() ? 1 : 0);
  Band band(rows, side, rank == 0);
  Band twin = band;
  const double with_towline = time_sweeps(world, sweeps, [&] { sweep_with_towline(world, band); });
  const double with_mpi = time_sweeps(world, sweeps, [&] { sweep_with_mpi(rank, world.size(), twin); });
  const double change = world.all_reduce_value(band.last_change(), Op::max).get();
  const bool right =
      equals_one_ranks_result(world, band, side, sweeps) && std::ranges::equal(band.own_cells(), twin.own_cells());
  const bool all_right = world.all_reduce_value(right, Op::min).get();
  if (rank == 0) {
    std::printf("%d sweeps of %d x %d cells on %d rank(s); the last changed a cell by %.4f at most\n", sweeps, side,
                side, world.size(), change);
    std::printf("Towline: %.3f s. Plain MPI: %.3f s. The results %s\n", with_towline, with_mpi,
                all_right ? "equal one rank's, bit for bit." : "DIFFER.");
  }
  return all_right;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 3) throw std::invalid_argument("usage: towline-stencil [CELLS ON A SIDE] [SWEEPS]");
  const towline::Runtime runtime;
  const int side = argc > 1 ? whole_number("the side", argv[1], std::max(runtime.world().size(), 3)) : 2048;
  const int sweeps = argc > 2 ? whole_number("the number of sweeps", argv[2], 1) : 200;
  return solve(runtime.world(), side, sweeps) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "towline-stencil: %s\n", error.what());
  return 1;
}
