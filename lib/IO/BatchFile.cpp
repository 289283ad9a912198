#include "autopar/IO/BatchFile.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>

namespace autopar {

/// How many batches of `shape` a tensor of shape `stored` holds; 0 if it is not a whole number.
static int64_t countBatches(std::span<const int64_t> stored, std::span<const int64_t> shape) {
  if (stored.size() == shape.size() + 1)
    return std::ranges::equal(stored.subspan(1), shape) ? stored.front() : 0;
  if (std::ranges::equal(stored, shape))
    return 1;
  if (stored.size() != shape.size() || !std::ranges::equal(stored.subspan(1), shape.subspan(1)) ||
      shape.front() == 0 || stored.front() % shape.front() != 0)
    return 0;
  return stored.front() / shape.front();
}

BatchFile::BatchFile(const std::string &path, std::span<const TensorSpec> inputs) : file(path) {
  std::vector<const TensorSpec *> specs;
  std::vector<std::string> names;
  for (const TensorSpec &spec : inputs) {
    if (spec.role == proto::Tensor::BATCH) {
      specs.push_back(&spec);
      names.push_back(spec.getName());
    }
  }
  withContext(path, [&] {
    for (const NamedTensor &stored : file.getTensors()) {
      auto name = std::ranges::find(names, stored.name);
      if (name == names.end())
        throw Error(std::string("the program has no input '") + stored.name + "'" +
                    suggest(stored.name, names));
      addInput(stored, *specs[name - names.begin()]);
    }
    for (const std::string &name : names)
      if (std::ranges::none_of(batch, [&](const NamedTensor &input) { return input.name == name; }))
        throw Error("the file lacks input '" + name + "'");
  });
  numBatches = std::max<int64_t>(numBatches, 1);
}

void BatchFile::addInput(const NamedTensor &stored, const TensorSpec &spec) {
  int64_t count = countBatches(getShape(stored.tensor), spec.shape);
  if (count == 0)
    throw Error("input '" + spec.getName() + "' has shape " + printShape(getShape(stored.tensor)) +
                ", which is not one or more full batches of " + printShape(spec.shape));
  if (!batch.empty() && count != numBatches)
    throw Error("input '" + spec.getName() + "' has " + std::to_string(count) + " batches, but '" +
                batch.front().name + "' has " + std::to_string(numBatches));
  numBatches = count;
  batch.push_back({stored.name, makeTensor(stored.tensor.data, stored.tensor.dtype, spec.shape)});
  strides.push_back(Shard::full(spec.shape).getNumElements() * (stored.tensor.dtype.bits / 8));
}

std::span<const NamedTensor> BatchFile::getBatch(int64_t index) {
  for (size_t i = 0; i < batch.size(); ++i)
    batch[i].tensor.byte_offset = index * strides[i];
  return batch;
}

} // namespace autopar
