#include "operations.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace {

using gpu::pattern;
using gpu::Values;
using towline::Op;
using towline::Options;
using Integers = Operation::Integers;
using PerRank = std::function<Values(int rank)>;

Values junk(std::size_t count) { return Values(count, -1); }

Values joined(int ranks, const PerRank& part) {
  Values all;
  for (int rank = 0; rank < ranks; ++rank) {
    const Values values = part(rank);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

Values summed(int ranks, const PerRank& part) {
  Values sum = part(0);
  for (int rank = 1; rank < ranks; ++rank) {
    const Values values = part(rank);
    std::transform(sum.begin(), sum.end(), values.begin(), sum.begin(), std::plus{});
  }
  return sum;
}

std::vector<std::size_t> sizes(int ranks, const PerRank& part) {
  std::vector<std::size_t> counts(ranks);
  for (int rank = 0; rank < ranks; ++rank) counts[rank] = part(rank).size();
  return counts;
}

void expect_message(const towline::Message& message, const Values& expected) {
  Values values(message.data.size() / sizeof(std::int32_t));
  std::memcpy(values.data(), message.data.data(), values.size() * sizeof(std::int32_t));
  if (values != expected) throw std::runtime_error("recv_message: " + gpu::difference(values, expected));
}

}  // namespace

std::vector<Operation> every_operation(const towline::Comm& comm, std::size_t count) {
  const int me = comm.rank();
  const int ranks = comm.size();
  const int root = ranks - 1;
  const int next = (me + 1) % ranks;
  const int previous = (me + ranks - 1) % ranks;
  const auto at_root = [&](const Values& values) { return me == root ? values : Values{}; };

  // The uneven slices include empty ones.
  const auto even = [&](int rank) { return pattern(rank, count); };
  const auto uneven = [&](int rank) { return pattern(rank, rank == 2 ? 0 : count + rank * (count / 2)); };
  const auto even_pair = [&](int from, int to) { return pattern(from * ranks + to, count); };
  const auto uneven_pair = [&](int from, int to) {
    return pattern(from * ranks + to, (from + 2 * to + 1) % 3 * count);
  };
  const auto uneven_sent = [&](int to) { return uneven_pair(me, to); };
  const auto uneven_received = [&](int from) { return uneven_pair(from, me); };

  const Values mine = even(me);
  const Values sum = summed(ranks, even);
  const Values all = joined(ranks, even);
  const Values all_uneven = joined(ranks, uneven);
  const Values for_each = joined(ranks, [&](int to) { return even_pair(me, to); });
  const Values from_each = joined(ranks, [&](int from) { return even_pair(from, me); });
  const Values from_each_uneven = joined(ranks, uneven_received);
  const Values my_sum = summed(ranks, [&](int from) { return even_pair(from, me); });
  const auto counts = sizes(ranks, uneven);

  std::vector<Operation> operations;
  const auto add = [&](const char* name, const Values& in, const Values& before, const Values& after,
                       const decltype(Operation::submit)& submit) {
    operations.push_back({name, in, before, after, submit});
  };
  add("send and recv", mine, junk(count), even(previous), [=](Integers in, Integers out, const Options& options) {
    return when_all(comm.recv(out, previous, options), comm.send(in, next, options));
  });
  add("send and recv_message", mine, {}, {}, [=, sent = even(previous)](Integers in, Integers, const Options& options) {
    const auto check = [=](const towline::Message& message) { expect_message(message, sent); };
    return when_all(comm.recv_message(previous).then(check), comm.send(in, next, options));
  });
  add("broadcast", {}, mine, even(root),
      [=](Integers, Integers out, const Options& options) { return comm.broadcast(out, root, options); });
  add("all_reduce", {}, mine, sum,
      [=](Integers, Integers out, const Options& options) { return comm.all_reduce(out, Op::sum, options); });
  Values mean = sum;
  for (std::int32_t& value : mean) value /= ranks;
  add("all_reduce with avg", {}, mine, mean,
      [=](Integers, Integers out, const Options& options) { return comm.all_reduce(out, Op::avg, options); });
  add("reduce", {}, mine, me == root ? sum : mine,
      [=](Integers, Integers out, const Options& options) { return comm.reduce(out, Op::sum, root, options); });
  add("all_reduce out of place", mine, junk(count), sum,
      [=](Integers in, Integers out, const Options& options) { return comm.all_reduce(in, out, Op::sum, options); });
  add("reduce out of place", mine, at_root(junk(count)), at_root(sum),
      [=](Integers in, Integers out, const Options& options) { return comm.reduce(in, out, Op::sum, root, options); });
  add("scan", {}, mine, summed(me + 1, even),
      [=](Integers, Integers out, const Options& options) { return comm.scan(out, Op::sum, options); });
  add("exclusive_scan", {}, mine, me == 0 ? Values(count, 0) : summed(me, even),
      [=](Integers, Integers out, const Options& options) { return comm.exclusive_scan(out, Op::sum, options); });
  add("gather", mine, at_root(junk(all.size())), at_root(all),
      [=](Integers in, Integers out, const Options& options) { return comm.gather(in, out, root, options); });
  add("scatter", at_root(all), junk(count), mine,
      [=](Integers in, Integers out, const Options& options) { return comm.scatter(in, out, root, options); });
  add("all_gather", mine, junk(all.size()), all,
      [=](Integers in, Integers out, const Options& options) { return comm.all_gather(in, out, options); });
  add("all_gather in place", {}, joined(ranks, [&](int rank) { return rank == me ? mine : junk(count); }), all,
      [=](Integers, Integers out, const Options& options) {
        return comm.all_gather(Integers(out.data() + me * count, count), out, options);
      });
  add("reduce_scatter", for_each, junk(count), my_sum, [=](Integers in, Integers out, const Options& options) {
    return comm.reduce_scatter(in, out, Op::sum, options);
  });
  add("reduce_scatter in place", {}, for_each,
      joined(ranks, [&](int to) { return to == me ? my_sum : even_pair(me, to); }),
      [=](Integers, Integers out, const Options& options) {
        return comm.reduce_scatter(out, Integers(out.data() + me * count, count), Op::sum, options);
      });
  add("all_to_all", for_each, junk(from_each.size()), from_each,
      [=](Integers in, Integers out, const Options& options) { return comm.all_to_all(in, out, options); });
  add("gather_v", uneven(me), at_root(junk(all_uneven.size())), at_root(all_uneven),
      [=](Integers in, Integers out, const Options& options) { return comm.gather_v(in, out, counts, root, options); });
  add("scatter_v", at_root(all_uneven), junk(counts[me]), uneven(me),
      [=](Integers in, Integers out, const Options& options) {
        return comm.scatter_v(in, counts, out, root, options);
      });
  add("all_gather_v", uneven(me), junk(all_uneven.size()), all_uneven,
      [=](Integers in, Integers out, const Options& options) { return comm.all_gather_v(in, out, counts, options); });
  add("all_to_all_v", joined(ranks, uneven_sent), junk(from_each_uneven.size()), from_each_uneven,
      [=, sent = sizes(ranks, uneven_sent), received = sizes(ranks, uneven_received)](Integers in, Integers out,
                                                                                      const Options& options) {
        return comm.all_to_all_v(in, sent, out, received, options);
      });
  return operations;
}
