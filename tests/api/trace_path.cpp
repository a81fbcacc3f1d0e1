// Which file TOWLINE_TRACE names.

#include <cstdlib>
#include <filesystem>

#include "api/job.hpp"

TEST_CASE("the trace variable names one file after a change of folder, even with spaces around it", "[settings]") {
  const std::filesystem::path before = std::filesystem::current_path();
  std::string folder = std::filesystem::temp_directory_path() / "towline-trace-XXXXXX";
  REQUIRE(mkdtemp(folder.data()) != nullptr);
  const std::filesystem::path root = folder;
  std::filesystem::create_directory(root / "elsewhere");

  setenv("TOWLINE_TRACE", " padded.json\r", 1);
  for (const auto& place : {root, root / "elsewhere"}) {
    std::filesystem::current_path(place);
    Job().meet();
  }
  unsetenv("TOWLINE_TRACE");
  std::filesystem::current_path(before);

  CHECK(std::filesystem::exists(root / "padded.json"));
  CHECK(std::filesystem::is_empty(root / "elsewhere"));
  std::filesystem::remove_all(root);
}
