// Chunks between two hosts that TCP joins. It runs under endings/two-hosts.

#include <filesystem>

#include "api/job.hpp"

TEST_CASE("chunks from another host are small, and those from this rank are not", "[hosts]") {
  const auto lists_any = [](const char* folder) {
    return std::filesystem::exists(folder) && !std::filesystem::is_empty(folder);
  };
  const bool has_rdma = lists_any("/sys/class/infiniband") || lists_any("/sys/class/cxi");
  const towline::Runtime runtime({.chunk_bytes = 4096, .tcp_chunk_bytes = 1027});
  const Comm world = runtime.world();
  const auto chunks_to = [&](int peer) {
    const std::uint64_t before = runtime.counters().chunks_sent;
    const std::vector<int> out(10'240, world.rank() + 1);
    std::vector<int> in(out.size());
    when_all(world.send(out, peer), world.recv(in, peer)).get();
    CHECK(in == std::vector(out.size(), peer + 1));
    return runtime.counters().chunks_sent - before;
  };
  CHECK(chunks_to(1 - world.rank()) == (has_rdma ? 10 : 40));
  CHECK(chunks_to(world.rank()) == 10);
}
