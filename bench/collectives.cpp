// Each collective beside MPI's blocking and nonblocking calls, and many small ones in flight.

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <span>
#include <stdexcept>
#include <string_view>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

using towline::Comm;
using towline::Op;

constexpr int root = 0;

/// Who ends up with what.
enum class Flow : std::uint8_t {
  none,
  broadcast,
  reduce,
  scan,
  exclusive_scan,
  all_reduce,
  gather,
  all_gather,
  scatter,
  reduce_scatter,
  all_to_all
};

/// A collective's buffers on this rank, and what they must hold before and after it. Those that work in place use
/// `out`.
class Operands {
 public:
  /// Divides about `elements` between the ranks: evenly, or in proportion to rank + 1.
  Operands(const Job& job, Flow flow, bool uneven, std::size_t elements)
      : rank(job.rank()), flow_(flow), ranks_(job.size()) {
    const std::size_t shares = uneven ? ranks_ * (ranks_ + 1) / 2 : ranks_;
    for (int peer = 0; peer < ranks_; ++peer) {
      offsets.push_back(total);
      counts.push_back(static_cast<int>(std::max<std::size_t>(1, elements * (uneven ? peer + 1 : 1) / shares)));
      total += counts.back();
    }
    own = counts[rank];
    for (int peer = 0; peer < ranks_; ++peer) {
      own_counts.push_back(own);
      own_offsets.push_back(peer * own);
    }
    if (in_place()) total = flow == Flow::none ? 0 : static_cast<int>(elements);

    const bool gathers = flow == Flow::gather || flow == Flow::all_gather;
    const bool scatters = flow == Flow::scatter || flow == Flow::reduce_scatter;
    if (!in_place() && (flow != Flow::scatter || rank == root)) in.resize(gathers ? own : total);
    if (flow != Flow::gather || rank == root)
      out.resize(scatters ? own : flow == Flow::all_to_all ? own * ranks_ : total);
    in_offset_ = gathers ? offsets[rank] : 0;
  }

  void write_anew() {
    Pattern::of_rank(rank, in_offset_).fill(in);
    (in_place() ? Pattern::of_rank(rank) : Pattern::blank()).fill(out);
  }

  [[nodiscard]] std::uint64_t count_wrong() const {
    switch (flow_) {
      case Flow::none:
      case Flow::broadcast: return Pattern::of_rank(root).count_wrong(out);
      case Flow::reduce: return (rank == root ? Pattern::of_sum(ranks_) : Pattern::of_rank(rank)).count_wrong(out);
      case Flow::scan: return Pattern::of_sum(rank + 1).count_wrong(out);
      // MPI leaves rank 0's undefined.
      case Flow::exclusive_scan: return rank == 0 ? 0 : Pattern::of_sum(rank).count_wrong(out);
      case Flow::all_reduce: return Pattern::of_sum(ranks_).count_wrong(out);
      case Flow::scatter: return Pattern::of_rank(root, offsets[rank]).count_wrong(out);
      case Flow::reduce_scatter: return Pattern::of_sum(ranks_, offsets[rank]).count_wrong(out);
      case Flow::gather:
      case Flow::all_gather:
      case Flow::all_to_all: break;
    }
    std::uint64_t wrong = 0;
    for (int peer = 0; peer < ranks_ && !out.empty(); ++peer) {
      wrong +=
          flow_ == Flow::all_to_all
              ? Pattern::of_rank(peer, offsets[rank]).count_wrong(std::span(out).subspan(own_offsets[peer], own))
              : Pattern::of_rank(peer, offsets[peer]).count_wrong(std::span(out).subspan(offsets[peer], counts[peer]));
    }
    return wrong;
  }

  /// The bytes that the busiest link has to carry, as nccl-tests counts them.
  [[nodiscard]] double bus_bytes() const {
    const double bytes = static_cast<double>(total) * sizeof(float);
    if (flow_ < Flow::all_reduce) return bytes;
    return bytes * (flow_ == Flow::all_reduce ? 2 : 1) * (ranks_ - 1) / ranks_;
  }

  /// The bytes that must leave or enter some host. 0 if that is not worked out.
  [[nodiscard]] double link_bytes(std::size_t hosts, std::size_t fewest_local) const {
    const double bytes = static_cast<double>(total) * sizeof(float);
    if (flow_ < Flow::all_reduce) return bytes;
    if (flow_ == Flow::all_reduce) return 2 * bytes * static_cast<double>(hosts - 1) / static_cast<double>(hosts);
    const bool by_blocks =
        (flow_ == Flow::all_gather || flow_ == Flow::reduce_scatter) && counts.front() == counts.back();
    return by_blocks ? bytes * (1 - static_cast<double>(fewest_local) / ranks_) : 0;
  }

  /// MPI_Reduce's send buffer.
  [[nodiscard]] const void* reduced() const { return rank == root ? MPI_IN_PLACE : out.data(); }

  int rank;
  int total = 0;
  int own = 0;
  std::vector<int> counts, offsets;          ///< Each rank's slice of the total.
  std::vector<int> own_counts, own_offsets;  ///< This rank's slice, once for each rank.
  std::vector<float> in, out;

 private:
  [[nodiscard]] bool in_place() const { return flow_ <= Flow::all_reduce; }

  Flow flow_;
  int ranks_;
  std::size_t in_offset_ = 0;
};

/// Calls `blocking`, or `nonblocking` if there is a request to fill.
template <class Blocking, class Nonblocking, class... Arguments>
int either(Blocking blocking, Nonblocking nonblocking, MPI_Request* request, Arguments... arguments) {
  return request == nullptr ? blocking(arguments..., MPI_COMM_WORLD)
                            : nonblocking(arguments..., MPI_COMM_WORLD, request);
}

struct Collective {
  std::string_view name;
  std::string_view mpi_name;  ///< Without "MPI_", in lower case.
  Flow flow;
  towline::Future<void> (*with_towline)(const Comm&, Operands&);
  int (*with_mpi)(Operands&, MPI_Request*);
};

const std::array<Collective, 15> collectives{{
    {"barrier", "barrier", Flow::none, [](const Comm& comm, Operands&) { return comm.barrier(); },
     [](Operands&, MPI_Request* request) { return either(MPI_Barrier, MPI_Ibarrier, request); }},
    {"broadcast", "bcast", Flow::broadcast, [](const Comm& comm, Operands& o) { return comm.broadcast(o.out, root); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Bcast, MPI_Ibcast, request, o.out.data(), o.total, MPI_FLOAT, root);
     }},
    {"reduce", "reduce", Flow::reduce, [](const Comm& comm, Operands& o) { return comm.reduce(o.out, Op::sum, root); },
     [](Operands& o, MPI_Request* request) {
       float* result = o.rank == root ? o.out.data() : nullptr;
       return either(MPI_Reduce, MPI_Ireduce, request, o.reduced(), result, o.total, MPI_FLOAT, MPI_SUM, root);
     }},
    {"all_reduce", "allreduce", Flow::all_reduce,
     [](const Comm& comm, Operands& o) { return comm.all_reduce(o.out, Op::sum); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Allreduce, MPI_Iallreduce, request, MPI_IN_PLACE, o.out.data(), o.total, MPI_FLOAT, MPI_SUM);
     }},
    {"scan", "scan", Flow::scan, [](const Comm& comm, Operands& o) { return comm.scan(o.out, Op::sum); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Scan, MPI_Iscan, request, MPI_IN_PLACE, o.out.data(), o.total, MPI_FLOAT, MPI_SUM);
     }},
    {"exclusive_scan", "exscan", Flow::exclusive_scan,
     [](const Comm& comm, Operands& o) { return comm.exclusive_scan(o.out, Op::sum); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Exscan, MPI_Iexscan, request, MPI_IN_PLACE, o.out.data(), o.total, MPI_FLOAT, MPI_SUM);
     }},
    {"gather", "gather", Flow::gather, [](const Comm& comm, Operands& o) { return comm.gather(o.in, o.out, root); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Gather, MPI_Igather, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(), o.own, MPI_FLOAT,
                     root);
     }},
    {"scatter", "scatter", Flow::scatter, [](const Comm& comm, Operands& o) { return comm.scatter(o.in, o.out, root); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Scatter, MPI_Iscatter, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(), o.own, MPI_FLOAT,
                     root);
     }},
    {"all_gather", "allgather", Flow::all_gather,
     [](const Comm& comm, Operands& o) { return comm.all_gather(o.in, o.out); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Allgather, MPI_Iallgather, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(), o.own,
                     MPI_FLOAT);
     }},
    {"reduce_scatter", "reduce_scatter_block", Flow::reduce_scatter,
     [](const Comm& comm, Operands& o) { return comm.reduce_scatter(o.in, o.out, Op::sum); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, request, o.in.data(), o.out.data(), o.own,
                     MPI_FLOAT, MPI_SUM);
     }},
    {"all_to_all", "alltoall", Flow::all_to_all,
     [](const Comm& comm, Operands& o) { return comm.all_to_all(o.in, o.out); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Alltoall, MPI_Ialltoall, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(), o.own,
                     MPI_FLOAT);
     }},
    {"gather_v", "gatherv", Flow::gather,
     [](const Comm& comm, Operands& o) { return comm.gather_v(o.in, o.out, o.counts, root); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Gatherv, MPI_Igatherv, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(), o.counts.data(),
                     o.offsets.data(), MPI_FLOAT, root);
     }},
    {"scatter_v", "scatterv", Flow::scatter,
     [](const Comm& comm, Operands& o) { return comm.scatter_v(o.in, o.counts, o.out, root); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Scatterv, MPI_Iscatterv, request, o.in.data(), o.counts.data(), o.offsets.data(), MPI_FLOAT,
                     o.out.data(), o.own, MPI_FLOAT, root);
     }},
    {"all_gather_v", "allgatherv", Flow::all_gather,
     [](const Comm& comm, Operands& o) { return comm.all_gather_v(o.in, o.out, o.counts); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Allgatherv, MPI_Iallgatherv, request, o.in.data(), o.own, MPI_FLOAT, o.out.data(),
                     o.counts.data(), o.offsets.data(), MPI_FLOAT);
     }},
    {"all_to_all_v", "alltoallv", Flow::all_to_all,
     [](const Comm& comm, Operands& o) { return comm.all_to_all_v(o.in, o.counts, o.out, o.own_counts); },
     [](Operands& o, MPI_Request* request) {
       return either(MPI_Alltoallv, MPI_Ialltoallv, request, o.in.data(), o.counts.data(), o.offsets.data(), MPI_FLOAT,
                     o.out.data(), o.own_counts.data(), o.own_offsets.data(), MPI_FLOAT);
     }},
}};

/// The first call of a turn and the last are checked.
Contender entrant(const std::string& name, Library library, Operands& operands,
                  const std::function<void(const Turn&)>& call) {
  return {name, library, [&operands, call](const Turn& turn) {
            operands.write_anew();
            call(turn);
            const std::uint64_t wrong = operands.count_wrong();
            const double seconds = turn.time_each_anew([&] { operands.write_anew(); }, [&] { call(turn); });
            return Sample{{seconds}, wrong + operands.count_wrong()};
          }};
}

/// The least that any all-reduce must do: read and write each element once.
Contender local_pass(Operands& operands) {
  return {"one local pass", Library::mpi, [&operands](const Turn& turn) {
            const auto pass = [&] {
              for (float& value : operands.out) value += value;
            };
            return Sample{{turn.time_each_anew([&] { operands.write_anew(); }, pass)}};
          }};
}

}  // namespace

std::vector<std::string> collective_names() {
  std::vector<std::string> names;
  names.reserve(collectives.size());
  for (const Collective& entry : collectives) names.emplace_back(entry.name);
  return names;
}

void collective(const Contest& contest, const std::string& name) {
  const Collective& entry = *std::ranges::find(collectives, name, &Collective::name);
  const std::string nonblocking = "MPI_I" + std::string(entry.mpi_name);
  std::string blocking = "MPI_" + std::string(entry.mpi_name);
  blocking[4] = static_cast<char>(std::toupper(blocking[4]));

  contest.report.table(name, "bytes",
                       "one call at a time, on floats that were just written. The size is the larger buffer's");
  for (const std::size_t bytes : entry.flow == Flow::none ? std::vector<std::size_t>{0} : contest.settings.sizes) {
    Operands operands(contest.job, entry.flow, name.ends_with("_v"), bytes / sizeof(float));
    std::vector<Contender> contenders{
        entrant("Towline", Library::towline, operands,
                [&](const Turn& turn) { entry.with_towline(turn.world, operands).get(); }),
        entrant(blocking, Library::mpi, operands, [&](const Turn&) { check(entry.with_mpi(operands, nullptr)); }),
        entrant(nonblocking, Library::mpi, operands,
                [&](const Turn&) {
                  MPI_Request request = MPI_REQUEST_NULL;
                  check(entry.with_mpi(operands, &request));
                  // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it cannot follow the function pointer.
                  check(MPI_Wait(&request, MPI_STATUS_IGNORE));
                }),
    };
    if (entry.flow == Flow::all_reduce) contenders.push_back(local_pass(operands));
    const auto results = contest.run_iterated(contenders);
    contest.compare(bytes, results, operands.bus_bytes());

    const double gbits = contest.settings.link_gbits.value_or(0);
    const double crossing = operands.link_bytes(contest.job.hosts(), contest.job.fewest_on_a_host());
    if (gbits == 0 || crossing == 0 || contest.job.hosts() == 1) continue;
    const double floor = crossing * 8 / (gbits * 1e9);
    contest.report.add({bytes, "floor", {floor}});
    contest.report.add({bytes, "Towline / floor", scaled(results[0][0], 1 / floor), Unit::ratio});
  }
}

void in_flight(const Contest& contest) {
  for (const std::size_t bytes : contest.settings.sizes) {
    contest.report.table(
        "in_flight_" + std::to_string(bytes), "count",
        "this many all-reduces of " + std::to_string(bytes) + " bytes, all started before any is waited for");
    const std::size_t length = bytes / sizeof(float);
    for (const std::size_t count : contest.settings.counts) {
      if (count * length > INT_MAX) throw std::invalid_argument("the all-reduces add up to more than 8GiB");
      Operands operands(contest.job, Flow::all_reduce, false, count * length);
      std::vector<towline::Future<void>> futures;
      std::vector<MPI_Request> requests(count);
      const auto with_towline = [&](const Turn& turn) {
        for (std::size_t i = 0; i < count; ++i) {
          futures.push_back(turn.world.all_reduce(towline::Buffer{&operands.out[i * length], length}, Op::sum));
        }
        for (; !futures.empty(); futures.pop_back()) futures.back().get();
      };
      const auto with_mpi = [&](bool blocking) {
        for (std::size_t i = 0; i < count; ++i) {
          check(either(MPI_Allreduce, MPI_Iallreduce, blocking ? nullptr : &requests[i], MPI_IN_PLACE,
                       &operands.out[i * length], static_cast<int>(length), MPI_FLOAT, MPI_SUM));
        }
        if (!blocking) check(MPI_Waitall(static_cast<int>(count), requests.data(), MPI_STATUSES_IGNORE));
      };
      const auto results = contest.run_iterated({
          entrant("Towline", Library::towline, operands, with_towline),
          entrant("MPI_Iallreduce, MPI_Waitall", Library::mpi, operands, [&](const Turn&) { with_mpi(false); }),
          entrant("MPI_Allreduce, one by one", Library::mpi, operands, [&](const Turn&) { with_mpi(true); }),
          entrant("Towline, as one all-reduce", Library::towline, operands,
                  [&](const Turn& turn) { turn.world.all_reduce(operands.out, Op::sum).get(); }),
      });
      contest.compare(count, results, operands.bus_bytes());
    }
  }
}

}  // namespace bench
