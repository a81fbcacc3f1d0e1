#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <towline/towline.hpp>

#include "gpu.hpp"

/// One rank's part in an operation, with the right answer.
struct Operation {
  using Integers = towline::Buffer<std::int32_t>;

  std::string name;
  gpu::Values in;
  gpu::Values out_before;
  gpu::Values out_after;
  std::function<towline::Future<void>(Integers in, Integers out, const towline::Options&)> submit;
};

/// Every operation of `comm`, moving about `count` integers per rank.
std::vector<Operation> every_operation(const towline::Comm& comm, std::size_t count);
