#include "Inputs.h"

#include "autopar/Core/Executable.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/Error.h"

#include <cmath>

namespace autopar {

/// Integers below this are valid wherever the program uses them as indices.
static int64_t findIndexLimit(const LoadedExecutable &serial, const TensorSpec &input) {
  std::optional<int64_t> least;
  int64_t most = llvm::maxIntN(8 * getByteWidth(input.dtype));
  for (const proto::Entry &entry : serial.getProgram(0).entries())
    for (const proto::IndexCheck &check : entry.checks())
      if (StringRef(check.subject()).contains("'" + input.getName() + "'"))
        least = std::min(check.limit(), least.value_or(most));
  return input.dtype == proto::BOOL ? 2 : least.value_or(2);
}

Inputs::Inputs(const LoadedExecutable &serial, const VerifyOptions &options, uint64_t seed)
    : random(seed) {
  if (options.weights) {
    weights.assign(options.weights->begin(), options.weights->end());
  } else if (!options.weightsPath.empty()) {
    llvm::append_range(weights,
                       weightFiles.emplace(options.weightsPath, serial.getState()).getTensors());
  } else {
    for (const TensorSpec &spec : serial.getState())
      if (spec.isWeight())
        weights.push_back(draw(spec, 1));
  }

  if (options.batch) {
    convertBatch(*options.batch, serial.getInputs());
  } else if (!options.batchPath.empty()) {
    SafetensorsFile file(options.batchPath);
    withContext(options.batchPath, [&] { convertBatch(file.getTensors(), serial.getInputs()); });
  } else {
    for (const TensorSpec &spec : serial.getInputs())
      if (spec.role == proto::Tensor::BATCH)
        batch.push_back(draw(spec, findIndexLimit(serial, spec)));
  }
}

NamedTensor Inputs::add(const TensorSpec &spec) {
  std::byte *data =
      storage.emplace_back(llvm::product_of(spec.shape) * getByteWidth(spec.dtype)).data();
  return {spec.getName().c_str(), makeTensor(data, getHostType(spec.dtype), spec.shape)};
}

/// A vector is positive, since it may be a variance, and a mask hides nothing. A matrix is scaled
/// to keep its matmul's results near 1.
NamedTensor Inputs::draw(const TensorSpec &spec, int64_t limit) {
  NamedTensor named = add(spec);
  int64_t count = llvm::product_of(spec.shape), width = getByteWidth(spec.dtype);
  bool isMatrix = spec.isWeight() && spec.shape.size() > 1;
  double spread = isMatrix ? 4 * std::pow(static_cast<double>(count), -0.25) : 1;
  for (int64_t i = 0; i < count; ++i) {
    double real = (static_cast<double>(random() >> 11) * 0x1p-53 - 0.5) * spread +
                  (spec.isWeight() && !isMatrix ? 1 : 0);
    uint64_t integer = spec.isWeight() && spec.dtype == proto::BOOL ? 1 : random() % limit;
    std::memcpy(getData(named.tensor) + i * width,
                spec.dtype == proto::F64 ? static_cast<void *>(&real) : &integer, width);
  }
  return named;
}

/// The trainer names an input that is missing.
void Inputs::convertBatch(std::span<const NamedTensor> given, std::span<const TensorSpec> inputs) {
  for (const NamedTensor &own : given) {
    auto spec = llvm::find_if(inputs, [&](auto &input) { return input.getName() == own.name; });
    if (spec == inputs.end())
      throw Error("the program has no input '" + std::string(own.name) + "'");
    checkTensor(own.tensor, spec->dtype, spec->shape, Conversion::Numbers, "input", own.name);
    extractShard(own.tensor, Shard::full(spec->shape), spec->dtype,
                 getData(batch.emplace_back(add(*spec)).tensor));
  }
}

} // namespace autopar
