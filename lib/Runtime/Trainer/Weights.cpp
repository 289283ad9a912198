#include "autopar/Runtime/Trainer/Weights.h"

#include "IO/WeightNames.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>

namespace autopar {

/// Compares as the program will hold them, one index of the first dimension at a time.
static bool haveSameValues(DLTensor a, DLTensor b, const TensorSpec &spec, Device &device) {
  if (getData(a) == getData(b) && isSameType(a.dtype, b.dtype) && isDense(a) && isDense(b))
    return true;
  std::vector<std::byte> storageOfA, storageOfB;
  a = device.fetch(a, storageOfA);
  b = device.fetch(b, storageOfB);
  Shard slice = Shard::full(spec.shape);
  int64_t count = spec.shape.size() > 1 ? spec.shape.front() : 1;
  std::vector<std::byte> first;
  std::vector<std::byte> second;
  for (int64_t index = 0; index < count; ++index) {
    if (count > 1)
      slice.dims.front() = {{index, index + 1}};
    first.resize(slice.getNumElements() * getByteWidth(spec.dtype));
    second.resize(first.size());
    extractShard(a, slice, spec.dtype, first.data());
    extractShard(b, slice, spec.dtype, second.data());
    if (first != second)
      return false;
  }
  return true;
}

static std::string describeMissing(std::span<const std::string> missing,
                                   std::span<const std::string> unused) {
  std::string message = "the weights lack " + listNames(missing, 20);
  if (!unused.empty())
    message += "; the program does not know " + listNames(unused, 5) + ", which they hold";
  return message;
}

std::vector<const DLTensor *> matchWeights(std::span<const TensorSpec> state,
                                           std::span<const NamedTensor> weights,
                                           UnknownWeights unknown, Device &device) {
  std::vector<std::string> known, given;
  // By known name.
  std::vector<size_t> indices;
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i].isWeight())
      known.insert(known.end(), state[i].names.begin(), state[i].names.end());
    indices.resize(known.size(), i);
  }
  for (const NamedTensor &weight : weights)
    given.emplace_back(weight.name);
  std::vector<int> matches = matchNames(given, known);

  std::vector<const NamedTensor *> suppliers(state.size());
  std::vector<std::string> unused;
  for (size_t i = 0; i < weights.size(); ++i) {
    const NamedTensor &weight = weights[i];
    if (matches[i] < 0) {
      unused.emplace_back(weight.name);
      continue;
    }
    const TensorSpec &spec = state[indices[matches[i]]];
    checkTensor(weight.tensor, spec.dtype, spec.shape, Conversion::IntegersAndFloats, "weight",
                weight.name, &device);
    const NamedTensor *&supplier = suppliers[indices[matches[i]]];
    if (supplier != nullptr && !haveSameValues(supplier->tensor, weight.tensor, spec, device))
      throw Error(std::string("weights '") + supplier->name + "' and '" + weight.name +
                  "' are tied in the program, but their values differ");
    supplier = &weight;
  }
  if (unknown == UnknownWeights::Refuse && !unused.empty())
    throw Error("the program has no weight '" + unused.front() + "'" +
                suggest(unused.front(), known));

  std::vector<const DLTensor *> tensors;
  std::vector<std::string> missing;
  for (size_t i = 0; i < state.size(); ++i) {
    tensors.push_back(suppliers[i] != nullptr ? &suppliers[i]->tensor : nullptr);
    if (suppliers[i] == nullptr && state[i].isWeight())
      missing.push_back(state[i].getName());
  }
  if (!missing.empty())
    throw Error(describeMissing(missing, unused));
  // A master keeps the bits that its parameter rounds away.
  for (size_t i = 0; i < state.size(); ++i)
    if (state[i].isCopy())
      tensors[i] = tensors[state[i].owner];
  return tensors;
}

} // namespace autopar
