#include <set>

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("in a large job a leaver tells its tree's neighbours, and those whose messages it may still get") {
  const std::map<int, std::set<int>> told_by_source{{0, {0, 1}}, {3, {0, 1, 3}}, {any_source, {0, 1, 2, 3, 4}}};
  for (const auto& [source, expected] : told_by_source) {
    Parts parts;
    parts.world.members = std::make_shared<std::vector<int>>(std::vector{0, 1, 2, 3, 4});
    Context context{Config(), 0, 6, parts.log, {}, Tree{1}};
    Engine engine(context, parts.network, parts.closed);
    Request& receive = parts.make(Kind::recv_message);
    receive.signature.rank = source;
    engine.admit(receive);
    engine.leave();
    engine.turn();

    std::set<int> told;
    for (const auto& packet : parts.transport.packets) told.insert(packet.peer);
    CHECK(told == expected);
    CHECK(!receive.ready());
    engine.fail_everything({Errc::mpi, "the end of the test"});
  }
}
