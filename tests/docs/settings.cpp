// Checks that the reference, given as the argument, has a table row for every setting with its default.

#include <cstdio>
#include <fstream>
#include <string>

#include <towline/runtime.hpp>

int main(int argc, char** argv) {
  std::string page;
  if (argc != 2 || !std::getline(std::ifstream(argv[1]), page, '\0')) {
    std::fputs("usage: towline-test-settings-page REFERENCE\n", stderr);
    return 2;
  }
  int status = 0;
  for (const auto& [variable, value] : towline::describe({})) {
    std::string row = "| `" + variable + "` |";
    row += value.empty() ? " |" : " `" + value + "` |";
    if (page.find(row) != std::string::npos) continue;
    std::fprintf(stderr, "%s has no row that starts: %s\n", argv[1], row.c_str());
    status = 1;
  }
  return status;
}
