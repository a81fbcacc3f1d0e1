#include "progress/wire/kinds.hpp"

#include "support/catch.hpp"

TEST_CASE("each kind has one row, and a root only where there is one buffer to divide or to fill") {
  using namespace towline;
  for (const KindRow& row : kind_rows) {
    INFO(row.name);
    CHECK(row_of(row.kind).name == row.name);
    CHECK(row.family != Family::unknown);
    CHECK(is_collective(row.kind) == (row.family == Family::collective));
    CHECK(is_receive(row.kind) == (row.family == Family::receive));
    CHECK(is_point_to_point(row.kind) == (row.family == Family::send || row.family == Family::receive));
    if (has_root(row.kind)) CHECK((row.in == Layout::whole) != (row.out == Layout::whole));
  }
}
