// Data-parallel training. Three threads on a rank communicate at once, each on its own channels, with no lock between
// them: the trainer reduces gradients, a second thread gathers metrics, and a listener takes notes from any rank.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>

#include <towline/towline.hpp>

#include "flags.hpp"
#include "network.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int batch = 128;  // Over all ranks.

/// Aligned as one word, or clang would make its atomic a call into libatomic.
struct alignas(8) Progress {
  float done = 0;  ///< From 0 to 1.
  float loss = 0;
};

/// One step. A layer's gradient is on its way while backpropagation goes on to the layers before it.
float step(const towline::Comm& world, Network& network, Outcome outcome, float rate) {
  std::vector<towline::Future<void>> averaged(network.layers.size());
  for (std::size_t i = network.layers.size(); i-- > 0;) {
    Layer& layer = network.layers[i];
    layer.find_gradient(outcome.error);
    averaged[i] = world.channel("layer " + std::to_string(i)).all_reduce(elements(layer.gradient), towline::Op::avg);
    if (i > 0) outcome.error = layer.pass_back(outcome.error);
  }
  for (std::size_t i = network.layers.size(); i-- > 0;) {
    averaged[i].get();
    network.layers[i].update(rate);
  }
  return outcome.loss;
}

void train(const towline::Comm& world, Network& network, const Dataset& data, const Flags& flags,
           std::atomic<Progress>& progress) {
  std::mt19937 random(1);  // The same on all ranks, so that they shuffle alike.
  std::vector<std::size_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t share = std::max(batch / world.size(), 1);
  const auto steps =
      static_cast<std::size_t>(flags.fraction * static_cast<double>(data.size())) / (share * world.size());
  if (steps == 0) throw std::runtime_error("the training set is smaller than one batch");

  Progress now;
  for (int epoch = 0; epoch < flags.epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), random);
    float losses = 0;
    for (std::size_t i = 0; i < steps; ++i) {
      const auto samples = std::span(order).subspan((i * world.size() + world.rank()) * share, share);
      losses += step(world, network, network.forward(data, samples), 0.05F * (1 - now.done));
      now.done = static_cast<float>(epoch * steps + i + 1) / static_cast<float>(flags.epochs * steps);
      now.loss = losses / static_cast<float>(i + 1);
      progress = now;
    }
    // The operation takes over a temporary, and dropping the future cancels nothing.
    world.channel("notes").send("finished epoch " + std::to_string(epoch + 1), 0);
  }
  world.channel("notes").send(std::string(), 0);
}

/// Gathers every rank's progress at its own pace, until all have finished.
void show_progress(const towline::Comm& metrics, const std::atomic<Progress>& progress) {
  std::vector<Progress> all(metrics.size());
  for (float done = 0; done < 1;) {
    for (int nap = 0; nap < 20 && progress.load().done < 1; ++nap) std::this_thread::sleep_for(50ms);
    const std::array own{progress.load()};
    metrics.all_gather(own, all).get();
    done = std::ranges::min(all, {}, &Progress::done).done;
    float loss = 0;
    for (const Progress& rank : all) loss += rank.loss / static_cast<float>(all.size());
    if (metrics.rank() == 0) std::printf("%3.0f%% done, loss %.3f\n", 100 * done, loss);
  }
}

/// Prints notes of any length from any rank, until each has sent an empty one.
void print_notes(const towline::Comm& notes) {
  for (int talking = notes.size(); talking > 0;) {
    const towline::Message note = notes.recv_message(towline::any_source).get();
    const std::string text(reinterpret_cast<const char*>(note.data.data()), note.data.size());
    if (text.empty()) {
      --talking;
    } else {
      std::printf("     rank %d %s\n", note.status.source, text.c_str());
    }
  }
}

double accuracy(const towline::Comm& world, Network& network, const Dataset& data) {
  std::vector<std::size_t> samples;
  for (std::size_t i = world.rank(); i < data.size(); i += world.size()) samples.push_back(i);
  std::array correct{network.forward(data, samples).correct};
  world.all_reduce(correct, towline::Op::sum).get();
  return correct[0] / static_cast<double>(data.size());
}

bool identical_on_all_ranks(const towline::Comm& world, const Network& network) {
  std::array same{true};
  for (const Layer& layer : network.layers) {
    Matrix first = layer.weights;
    world.broadcast(elements(first), 0).get();
    same[0] = same[0] && first == layer.weights;
  }
  world.all_reduce(same, towline::Op::min).get();
  return same[0];
}

/// An error ends the process where it is, with no wait for the other threads. The launcher then ends the other ranks.
template <class F>
void or_exit(F job) {
  try {
    job();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "towline-trainer: %s\n", error.what());
    std::_Exit(1);
  }
}

void run(const Flags& flags) {
  const auto start = std::chrono::steady_clock::now();
  const Dataset training = read_dataset(flags.data, "train");
  const Dataset test = read_dataset(flags.data, "t10k");
  const towline::Runtime runtime;
  const towline::Comm world = runtime.world();
  if (world.rank() == 0) {
    std::printf("Training on Fashion-MNIST (Zalando Research): %zu images, %d rank(s)\n", training.size(),
                world.size());
  }

  Network network;
  std::mt19937 random(world.rank());
  for (Layer& layer : network.layers) {
    layer.randomize(random);
    world.broadcast(elements(layer.weights), 0).get();
  }
  {
    std::atomic<Progress> progress;
    const std::jthread metrics([&] { or_exit([&] { show_progress(world.channel("metrics"), progress); }); });
    const std::jthread listener([&] {
      if (world.rank() == 0) or_exit([&] { print_notes(world.channel("notes")); });
    });
    or_exit([&] { train(world, network, training, flags, progress); });
  }

  const double score = accuracy(world, network, test);
  if (!identical_on_all_ranks(world, network)) throw std::runtime_error("the ranks' weights differ");
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (world.rank() == 0) {
    std::printf("Test accuracy %.1f%% after %.1f s. The weights are identical on all ranks.\n", 100 * score,
                elapsed.count());
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  or_exit([&] {
    const Flags flags({argv, argv + argc});
    if (flags.help) {
      std::fputs(Flags::usage, stdout);
    } else {
      run(flags);
    }
  });
}
