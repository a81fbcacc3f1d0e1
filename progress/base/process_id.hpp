#pragma once

#include <string>

namespace towline {

/// Where a rank runs.
struct ProcessId {
  std::string host;
  int pid = 0;
  void fields(auto& visit) { visit(host, pid); }
};

}  // namespace towline
