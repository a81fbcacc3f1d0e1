// The same training with the optimiser's state sharded: a rank keeps the momentum of only its share of each layer.
// A layer's step is one chain, submitted at once: reduce-scatter, the update on a worker thread, and all-gather.

#include "../trainer/training.hpp"

namespace {

class ShardedLayer {
 public:
  ShardedLayer(towline::Comm channel, Layer& layer) : channel_(std::move(channel)), layer_(layer) {
    const std::size_t total = elements(layer.weights).size();
    const auto start_of = [&](int rank) { return total * rank / channel_.size(); };
    for (int rank = 0; rank < channel_.size(); ++rank) counts_.push_back(start_of(rank + 1) - start_of(rank));
    own_weights_ = elements(layer.weights).subspan(start_of(channel_.rank()), counts_[channel_.rank()]);
    // reduce_scatter's shares are equal, so the gradient is padded.
    own_gradient_.resize(std::ranges::max(counts_));
    padded_.resize(own_gradient_.size() * channel_.size());
  }

  /// Returns at once. The weights belong to the chain from when `weights_free` is ready until the result is.
  towline::Future<void> step(const towline::Future<void>& weights_free, float rate) {
    const float* next = layer_.gradient.data();
    for (std::size_t rank = 0; rank < counts_.size(); next += counts_[rank++])
      std::copy_n(next, counts_[rank], &padded_[rank * own_gradient_.size()]);

    const auto averaged = channel_.reduce_scatter(padded_, own_gradient_, towline::Op::avg);
    const auto updated = towline::when_all(averaged, weights_free).then([this, rate] {
      optimiser_.step(own_weights_, own_gradient_, rate);
    });
    return channel_.all_gather_v(own_weights_, elements(layer_.weights), counts_, {.follows = updated});
  }

 private:
  towline::Comm channel_;
  Layer& layer_;
  std::vector<std::size_t> counts_;
  std::span<float> own_weights_;
  std::vector<float> own_gradient_;
  std::vector<float> padded_;
  Momentum optimiser_;
};

void train(Training& training) {
  auto& layers = training.network.layers;
  std::vector<ShardedLayer> shards;
  shards.reserve(layers.size());
  for (Layer& layer : layers)
    shards.emplace_back(training.world.channel("layer " + std::to_string(shards.size())), layer);

  const auto step = [&](Training::Batch batch, float rate) {
    auto [loss, correct, error] = training.forward(batch);
    std::vector<towline::Future<void>> gathered;
    for (std::size_t i = layers.size(); i-- > 0;) {
      layers[i].find_gradient(error);
      towline::Promise<void> passed_back;  // That still reads the old weights.
      gathered.push_back(shards[i].step(passed_back.future(), rate));
      if (i > 0) error = layers[i].pass_back(error);
      passed_back.set_value();
    }
    towline::when_all(gathered).get();
    return loss;
  };
  const auto note = [&](Progress now, int epoch) {
    if (epoch > 0 && training.world.rank() == 0) std::printf("epoch %d, loss %.3f\n", epoch, now.loss);
  };
  or_exit([&] { training.run(step, note); });
}

}  // namespace

int main(int argc, char** argv) { run_program({argv, argv + argc}, train); }
