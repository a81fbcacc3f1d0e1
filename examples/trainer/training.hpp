#pragma once

// What the example trainers share: the data, the start, the loop over batches, and the verdict.

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include <towline/towline.hpp>

#include "../meeting.hpp"
#include "flags.hpp"
#include "network.hpp"

/// Aligned as one word, or clang would make its atomic a call into libatomic.
struct alignas(8) Progress {
  float done = 0;  ///< From 0 to 1.
  float loss = 0;
};

struct Training {
  using Batch = std::span<const std::size_t>;

  /// Runs this rank's share of the batch forward.
  Outcome forward(Batch batch) {
    const std::size_t share = batch.size() / world.size();
    return network.forward(data, batch.subspan(world.rank() * share, share));
  }

  /// For each batch, calls `step(batch, rate)`, which returns the loss. Then it calls `note(progress, epoch)`, where
  /// `epoch` is 0 unless one has just ended.
  template <class Step, class Note>
  void run(Step step, Note note) {
    const std::size_t batch = std::max(128, world.size());  // Over all ranks.
    std::mt19937 random(1);                                 // The same on all ranks, so that they shuffle alike.
    std::vector<std::size_t> order(data.size());
    std::iota(order.begin(), order.end(), 0);
    const auto steps = static_cast<std::size_t>(flags.fraction * static_cast<double>(data.size())) / batch;
    if (steps == 0) throw std::runtime_error("the training set is smaller than one batch");

    Progress now;
    for (int epoch = 0; epoch < flags.epochs; ++epoch) {
      std::shuffle(order.begin(), order.end(), random);
      float losses = 0;
      for (std::size_t i = 0; i < steps; ++i) {
        losses += step(Batch(order).subspan(i * batch, batch), 0.05F * (1 - now.done));
        now.done = static_cast<float>(epoch * steps + i + 1) / static_cast<float>(flags.epochs * steps);
        now.loss = losses / static_cast<float>(i + 1);
        note(now, i + 1 == steps ? epoch + 1 : 0);
      }
    }
  }

  const Flags& flags;
  const Dataset& data;
  towline::Comm world;
  Network network{};
};

inline double accuracy(const towline::Comm& world, Network& network, const Dataset& data) {
  std::vector<std::size_t> samples;
  for (std::size_t i = world.rank(); i < data.size(); i += world.size()) samples.push_back(i);
  const int correct = world.all_reduce_value(network.forward(data, samples).correct, towline::Op::sum).get();
  return correct / static_cast<double>(data.size());
}

inline bool identical_on_all_ranks(const towline::Comm& world, const Network& network) {
  bool same = true;
  for (const Layer& layer : network.layers) {
    Matrix first = layer.weights;
    world.broadcast(elements(first), 0).get();
    same = same && first == layer.weights;
  }
  return world.all_reduce_value(same, towline::Op::min).get();
}

/// An error ends the process where it is, with no wait for the other threads. The launcher then ends the other ranks.
template <class F>
void or_exit(F job) {
  try {
    job();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.what());
    std::_Exit(1);
  }
}

inline void train_and_test(const Flags& flags, void (*train)(Training&)) {
  const auto start = std::chrono::steady_clock::now();
  const Dataset data = read_dataset(flags.data, "train");
  const Dataset test = read_dataset(flags.data, "t10k");
  const towline::Runtime runtime =
      flags.meeting.empty() ? towline::Runtime() : meet_in(flags.meeting, flags.rank, flags.ranks);
  Training training{flags, data, runtime.world()};
  const towline::Comm& world = training.world;
  if (world.rank() == 0) {
    std::printf("Training on Fashion-MNIST (Zalando Research): %zu images, %d rank(s)\n", data.size(), world.size());
  }

  std::mt19937 random(world.rank());
  for (Layer& layer : training.network.layers) {
    layer.randomize(random);
    world.broadcast(elements(layer.weights), 0).get();
  }
  train(training);

  const double score = accuracy(world, training.network, test);
  if (!identical_on_all_ranks(world, training.network)) throw std::runtime_error("the ranks' weights differ");
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (world.rank() == 0) {
    std::printf("Test accuracy %.1f%% after %.1f s. The weights are identical on all ranks.\n", 100 * score,
                elapsed.count());
  }
}

inline void run_program(std::span<char*> arguments, void (*train)(Training&)) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  or_exit([&] {
    const Flags flags(arguments);
    if (flags.help) {
      std::printf(Flags::usage, program_invocation_short_name);
    } else if (flags.version) {
      std::printf("Towline %s\n", std::string(towline::version()).c_str());
    } else {
      train_and_test(flags, train);
    }
  });
}
