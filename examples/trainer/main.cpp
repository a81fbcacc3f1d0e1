// Data-parallel training. Three threads on a rank communicate at once, each on its own channels, with no lock between
// them: the trainer reduces gradients, a second thread gathers metrics, and a listener takes notes from any rank.

#include <atomic>
#include <thread>

#include "training.hpp"

namespace {

using namespace std::chrono_literals;

/// A layer's gradient is on its way while backpropagation goes on to the layers before it. Each is applied as it
/// arrives, while the rest still move.
void step(const towline::Comm& world, Network& network, std::span<Momentum> optimisers, Matrix error, float rate) {
  std::vector<towline::Future<void>> averaged;
  std::vector<std::size_t> layers;
  for (std::size_t i = network.layers.size(); i-- > 0;) {
    Layer& layer = network.layers[i];
    layer.find_gradient(error);
    averaged.push_back(
        world.channel("layer " + std::to_string(i)).all_reduce(elements(layer.gradient), towline::Op::avg));
    layers.push_back(i);
    if (i > 0) error = layer.pass_back(error);
  }
  while (!averaged.empty()) {
    const auto first = static_cast<std::ptrdiff_t>(towline::when_any(averaged).get());
    averaged[first].get();
    Layer& layer = network.layers[layers[first]];
    optimisers[layers[first]].step(elements(layer.weights), elements(layer.gradient), rate);
    averaged.erase(averaged.begin() + first);
    layers.erase(layers.begin() + first);
  }
}

/// Gathers every rank's progress at its own pace, until all have finished.
void show_progress(const towline::Comm& metrics, const std::atomic<Progress>& progress) {
  for (float done = 0; done < 1;) {
    for (int nap = 0; nap < 20 && progress.load().done < 1; ++nap) std::this_thread::sleep_for(50ms);
    const std::vector<Progress> all = metrics.all_gather_value(progress.load()).get();
    done = std::ranges::min(all, {}, &Progress::done).done;
    float loss = 0;
    for (const Progress& rank : all) loss += rank.loss / static_cast<float>(all.size());
    if (metrics.rank() == 0) std::printf("%3.0f%% done, loss %.3f\n", 100 * done, loss);
  }
}

/// Prints notes of any length from any rank, until each has sent an empty one.
void print_notes(const towline::Comm& notes) {
  for (int talking = notes.size(); talking > 0;) {
    const auto note = notes.recv_vector<char>(towline::any_source).get();
    const std::string text(note.data.begin(), note.data.end());
    if (text.empty()) {
      --talking;
    } else {
      std::printf("     rank %d %s\n", note.status.source, text.c_str());
    }
  }
}

void train(Training& training) {
  const towline::Comm& world = training.world;
  const towline::Comm notes = world.channel("notes");
  std::atomic<Progress> progress;
  const std::jthread metrics([&] { or_exit([&] { show_progress(world.channel("metrics"), progress); }); });
  const std::jthread listener([&] {
    if (world.rank() == 0) or_exit([&] { print_notes(notes); });
  });
  std::vector<Momentum> optimisers(training.network.layers.size());
  const auto note = [&](Progress now, int epoch) {
    progress = now;
    // The operation takes over a temporary, and dropping the future cancels nothing.
    if (epoch > 0) notes.send("finished epoch " + std::to_string(epoch), 0);
  };
  const auto learn = [&](Training::Batch batch, float rate) {
    Outcome outcome = training.forward(batch);
    step(world, training.network, optimisers, std::move(outcome.error), rate);
    return outcome.loss;
  };
  or_exit([&] {
    training.run(learn, note);
    notes.send(std::string(), 0);
  });
}

}  // namespace

int main(int argc, char** argv) { run_program({argv, argv + argc}, train); }
