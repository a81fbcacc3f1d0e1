#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "../whole_number.hpp"

struct Flags {
  static constexpr const char* usage =
      "Trains a small network on Fashion-MNIST, with each rank taking a share of every batch.\n"
      "Usage: mpirun -n 2 %s [--data FOLDER] [--epochs N] [--short]\n"
      "  --data FOLDER  holds the four IDX files (default: /usr/share/datasets/fashion-mnist)\n"
      "  --epochs N     passes over the training set (default: 4)\n"
      "  --short        makes one pass over a tenth of it\n"
      "With no launcher, start each rank with --meet FOLDER --rank R --ranks N, where the folder is new and empty.\n";

  explicit Flags(std::span<char*> arguments) {
    for (std::size_t i = 1; i < arguments.size(); ++i) {
      const std::string argument = arguments[i];
      const std::string flag = argument.substr(0, argument.find('='));
      const auto value = [&]() -> std::string {
        if (flag != argument) return argument.substr(flag.size() + 1);
        if (++i == arguments.size()) throw std::invalid_argument(flag + " needs a value");
        return arguments[i];
      };
      if (flag == "--data") {
        data = value();
      } else if (flag == "--epochs") {
        epochs = whole_number(flag, value(), 1);
      } else if (flag == "--meet") {
        meeting = value();
      } else if (flag == "--rank") {
        rank = whole_number(flag, value(), 0);
      } else if (flag == "--ranks") {
        ranks = whole_number(flag, value(), 1);
      } else if (argument == "--short") {
        epochs = 1;
        fraction = 0.1;
      } else if (argument == "--version") {
        version = true;
      } else if (argument == "--help" || argument == "-h") {
        help = true;
      } else {
        throw std::invalid_argument("unknown argument '" + argument + "'; see --help");
      }
    }
  }

  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 4;
  double fraction = 1;  ///< Of the training set, in each epoch.
  std::string meeting;  ///< Empty under a launcher.
  int rank = 0;
  int ranks = 1;
  bool help = false;
  bool version = false;
};
