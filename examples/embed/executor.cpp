// Trains examples/mlp.mlir inside another executor: embed-cpp EXECUTABLE WEIGHTS
//
// The executor owns the memory, and makes each rank's rows of the batch by themselves. Its losses
// are those of train.c, which passes the whole batch.

#include <autopar/Core/Executable.h>
#include <autopar/Core/File.h>
#include <autopar/Runtime/Trainer.h>

#include <cstdio>
#include <list>

using namespace autopar;

namespace {

constexpr int64_t numFeatures = 16, numClasses = 4, numSteps = 20;

/// The samples of one rank.
struct Rows {
  explicit Rows(const std::vector<Interval> &intervals) {
    for (const Interval &interval : intervals)
      for (int64_t row = interval.begin; row < interval.end; ++row) {
        for (int64_t feature = 0; feature < numFeatures; ++feature)
          features.push_back(feature == row % numFeatures ? 1 : 0);
        labels.push_back(row % numClasses);
      }
    shape = {std::ssize(labels), numFeatures};
  }

  std::vector<float> features;
  std::vector<int64_t> labels;
  Shape shape;
};

void train(const std::string &path, const std::string &weights) {
  auto executable = std::make_shared<LoadedExecutable>(parseExecutable(readFile(path), path), path);

  long long borrowed = 0;
  TrainerOptions options;
  options.allocator = [&](int64_t bytes) -> Memory {
    static constexpr std::align_val_t alignment{64};
    borrowed += bytes;
    return {static_cast<std::byte *>(::operator new(bytes, alignment)),
            [](std::byte *memory) { ::operator delete(memory, alignment); }};
  };
  std::unique_ptr<Trainer> trainer = Trainer::fromFile(executable, options, weights);
  std::printf("the ranks have borrowed %lld bytes\n", borrowed);

  std::list<Rows> samples;
  std::vector<NamedTensor> shards;
  for (int rank : trainer->getRanks()) {
    Shard shard = getShard(executable->getInputs().front().layout, executable->getMesh(), rank);
    const Rows &rows = samples.emplace_back(shard.dims.front());
    shards.push_back({"features", makeTensor(rows.features.data(), {kDLFloat, 32, 1}, rows.shape)});
    shards.push_back({"labels", makeTensor(rows.labels.data(), {kDLInt, 64, 1},
                                           std::span(rows.shape).first(1))});
  }

  Outputs outputs;
  for (int step = 1; step <= numSteps; ++step) {
    trainer->step(Batch::ofShards(shards), std::nullopt, outputs);
    const NamedTensor &loss = outputs.getTensors().front();
    std::printf("step %d  %s %.4f\n", step, loss.name, *static_cast<float *>(loss.tensor.data));
  }
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s EXECUTABLE WEIGHTS\n", argv[0]);
    return 1;
  }
  try {
    train(argv[1], argv[2]);
    return 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
