#include "Runner.h"

#include "autopar/Compiler/Compiler.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"

#include <cstring>
#include <deque>

namespace autopar::test {
namespace {

/// Calls `visit` with a zero of the C++ type that `type` describes.
template <typename Visit>
void withType(DLDataType type, Visit visit) {
  if (isSameType(type, getHostType(proto::F64)))
    return visit(double());
  if (isSameType(type, getHostType(proto::F32)))
    return visit(float());
  if (isSameType(type, getHostType(proto::I64)))
    return visit(int64_t());
  if (isSameType(type, getHostType(proto::BOOL)))
    return visit(bool());
  throw Error("the runner has no tensors of " + getName(type));
}

size_t countElements(std::span<const int64_t> shape) { return Shard::full(shape).getNumElements(); }

NamedNumbers toNumbers(std::span<const NamedTensor> tensors) {
  NamedNumbers result;
  for (const NamedTensor &named : tensors)
    withType(named.tensor.dtype, [&](auto element) {
      for (size_t i = 0, count = countElements(getShape(named.tensor)); i < count; ++i) {
        std::memcpy(&element, getData(named.tensor) + i * sizeof(element), sizeof(element));
        result[named.name].push_back(static_cast<double>(element));
      }
    });
  return result;
}

/// Owns the memory of tensors that are given to the runtime.
class HostTensors {
public:
  /// Elements beyond `numbers` are zero.
  const DLTensor &add(const TensorSpec &spec, const Numbers &numbers = {}) {
    DLDataType type = getHostType(spec.dtype);
    std::vector<std::byte> &bytes = storage.emplace_back(countElements(spec.shape) * type.bits / 8);
    withType(type, [&](auto element) {
      for (size_t i = 0; i < numbers.size(); ++i) {
        element = static_cast<decltype(element)>(numbers[i]);
        std::memcpy(&bytes.at(i * sizeof(element)), &element, sizeof(element));
      }
    });
    tensors.push_back({spec.getName().c_str(), makeTensor(bytes.data(), type, spec.shape)});
    return tensors.back().tensor;
  }

  std::vector<NamedTensor> tensors;

private:
  std::deque<std::vector<std::byte>> storage;
};

HostTensors toTensors(const LoadedExecutable &executable, const NamedNumbers &batch) {
  HostTensors inputs;
  for (const TensorSpec &spec : executable.getInputs())
    if (spec.role == proto::Tensor::BATCH)
      inputs.add(spec, batch.at(spec.getName()));
  return inputs;
}

} // namespace

proto::Executable compileText(std::string_view program, std::string_view strategy) {
  return compile({program, "test.mlir"}, parseStrategy(strategy, "strategy"));
}

Runner::Runner(proto::Executable message)
    : executable(std::make_shared<LoadedExecutable>(std::move(message), "test")) {
  HostTensors weights;
  for (const TensorSpec &spec : executable->getState())
    if (spec.isWeight())
      weights.add(spec);
  trainer = std::make_unique<Trainer>(executable, TrainerOptions(), weights.tensors,
                                      UnknownWeights::Refuse);
}

NamedNumbers Runner::step(const NamedNumbers &batch) {
  Outputs outputs;
  trainer->step(toTensors(*executable, batch).tensors, std::nullopt, outputs);
  return toNumbers(outputs.getTensors());
}

NamedNumbers Runner::evaluate(const NamedNumbers &batch) {
  Outputs outputs;
  trainer->evaluate(toTensors(*executable, batch).tensors, outputs);
  return toNumbers(outputs.getTensors());
}

NamedNumbers Runner::getState() {
  HostTensors state;
  for (const TensorSpec &spec : executable->getState())
    trainer->copyState(spec.getName(), state.add(spec));
  return toNumbers(state.tensors);
}

} // namespace autopar::test
