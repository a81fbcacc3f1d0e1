#pragma once

// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT licence:
// https://github.com/zalandoresearch/fashion-mnist

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

struct Dataset {
  static constexpr int side = 28;
  static constexpr int pixels = side * side;
  static constexpr int classes = 10;

  std::vector<std::uint8_t> images;  ///< One after the other.
  std::vector<std::uint8_t> labels;

  [[nodiscard]] std::size_t size() const { return labels.size(); }
};

/// Reads the IDX files of `part` ("train" or "t10k"), gzipped or not. An error names the file and its fault.
Dataset read_dataset(const std::filesystem::path& folder, const std::string& part);
