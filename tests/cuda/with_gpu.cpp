// Runs a command if this machine has a real GPU. Otherwise it exits with the status of a skipped test, or of a failed
// one under TEST_REQUIRE_GPU=1.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "symbols.hpp"

namespace {

const char* obstacle() {
  if (gpu::find_symbol("cuInit") == nullptr) return "libcuda.so.1 was not found";
  if (gpu::simulated()) return "libcuda.so.1 is the simulated driver";
  int count = 0;
  if (DRIVER(cuInit)(0) != CUDA_SUCCESS || DRIVER(cuDeviceGetCount)(&count) != CUDA_SUCCESS || count == 0) {
    return "the driver reports none";
  }
  return nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s command...\n", argv[0]);
    return 2;
  }
  if (const char* reason = obstacle()) {
    std::fprintf(stderr, "no GPU: %s\n", reason);
    const char* required = std::getenv("TEST_REQUIRE_GPU");
    return required != nullptr && std::string_view(required) == "1" ? 1 : 77;
  }
  execvp(argv[1], argv + 1);
  std::perror(argv[1]);
  return 1;
}
