// The same training, which goes on when a rank dies. A step changes nothing until a barrier has committed it, and a
// barrier ends alike on all survivors. So they all have the same weights, and repeat the step with larger shares.
// mpirun would end the job, so the script `kill-one` starts the ranks itself.

#include "../trainer/training.hpp"

namespace {

using Clock = std::chrono::steady_clock;

/// Leaves the mean gradients in the layers, and returns the loss. If this throws, no survivor applies them.
float commit_gradients(Training& training, Training::Batch batch) {
  auto [loss, correct, error] = training.forward(batch);
  auto& layers = training.network.layers;
  std::vector<towline::Future<void>> averaged;
  for (std::size_t i = layers.size(); i-- > 0;) {
    layers[i].find_gradient(error);
    averaged.push_back(training.world.all_reduce(elements(layers[i].gradient), towline::Op::avg));
    if (i > 0) error = layers[i].pass_back(error);
  }
  towline::when_all(averaged).get();
  training.world.barrier().get();
  return loss;
}

float commit_with_survivors(Training& training, Training::Batch batch) {
  const Clock::time_point start = Clock::now();
  const int size_before = training.world.size();
  for (;;) {
    try {
      const float loss = commit_gradients(training, batch);
      const std::chrono::duration<double, std::milli> pause = Clock::now() - start;
      if (training.world.size() < size_before && training.world.rank() == 0)
        std::printf("%d ranks went on, after a pause of %.0f ms\n", training.world.size(), pause.count());
      return loss;
    } catch (const towline::Error& error) {
      if (error.code() != towline::Errc::peer_lost) throw;
      training.world = training.world.survivors().get();
    }
  }
}

void train(Training& training) {
  auto& layers = training.network.layers;
  std::vector<Momentum> optimisers(layers.size());
  const auto step = [&](Training::Batch batch, float rate) {
    const float loss = commit_with_survivors(training, batch);
    for (std::size_t i = 0; i < layers.size(); ++i)
      optimisers[i].step(elements(layers[i].weights), elements(layers[i].gradient), rate);
    return loss;
  };
  int quarters = 0;
  const auto note = [&](Progress now, int /*epoch*/) {
    if (static_cast<int>(4 * now.done) == quarters) return;
    ++quarters;
    if (training.world.rank() == 0) std::printf("%3d%% done, loss %.3f\n", 25 * quarters, now.loss);
  };
  or_exit([&] { training.run(step, note); });
}

}  // namespace

int main(int argc, char** argv) { run_program({argv, argv + argc}, train); }
