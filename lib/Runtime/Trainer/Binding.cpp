#include "Binding.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace autopar {

int findTensor(std::span<const TensorSpec> specs, std::string_view name, std::string_view kind,
               FunctionRef<bool(const TensorSpec &)> isEligible) {
  for (int i = 0; i < std::ssize(specs); ++i)
    if (isEligible(specs[i]) && std::ranges::count(specs[i].names, name) > 0)
      return i;
  std::vector<std::string> names;
  for (const TensorSpec &spec : specs)
    if (isEligible(spec))
      names.insert(names.end(), spec.names.begin(), spec.names.end());
  throw Error("the program has no " + std::string(kind) + " '" + std::string(name) + "'" +
              suggest(name, names));
}

std::span<const NamedTensor> getRankTensors(const Batch &batch, size_t index, size_t numRanks) {
  if (!batch.isSharded)
    return batch.tensors;
  size_t each = batch.tensors.size() / numRanks;
  if (batch.tensors.size() % numRanks != 0)
    throw Error("the batch has " + std::to_string(batch.tensors.size()) +
                " shards, but needs as many for each of this process's " +
                std::to_string(numRanks) + " ranks");
  return batch.tensors.subspan(index * each, each);
}

static bool hasShape(const DLTensor &tensor) {
  return tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr);
}

bool matchInputs(std::span<const TensorSpec> specs, InputShapes getInputShape,
                 std::span<const NamedTensor> tensors) {
  if (std::ssize(tensors) != std::ranges::count(specs, proto::Tensor::BATCH, &TensorSpec::role))
    return false;
  for (int input = 0; input < std::ssize(specs); ++input) {
    auto supplies = [&](const NamedTensor &given) {
      return std::ranges::count(specs[input].names, given.name) > 0 && hasShape(given.tensor) &&
             std::ranges::equal(getShape(given.tensor), getInputShape(input));
    };
    if (specs[input].role == proto::Tensor::BATCH && std::ranges::none_of(tensors, supplies))
      return false;
  }
  return true;
}

std::string describeMismatch(const Executables &executables, const Batch &batch) {
  std::string given;
  for (const auto &[name, tensor] : batch.tensors)
    given += (given.empty() ? "" : ", ") + std::string(name) + " " +
             (hasShape(tensor) ? printShape(getShape(tensor)) : "with no shape");
  std::string text = std::string("no executable takes a batch of ") +
                     (batch.isSharded ? "the shards " : "") + (given.empty() ? "no input" : given) +
                     "; pad it, or compile one for it. They take:";
  for (const auto &executable : executables)
    text += "\n  " + describeBatch(*executable);
  return text;
}

void bindTensors(std::span<const TensorSpec> specs, InputShapes getInputShape,
                 std::span<const NamedTensor> tensors, bool isSharded, DeviceTensors *device,
                 std::span<std::optional<DLTensor>> bound) {
  auto isOfBatch = [](const TensorSpec &spec) { return spec.role == proto::Tensor::BATCH; };
  std::ranges::fill(bound, std::nullopt);
  for (const auto &[name, tensor] : tensors) {
    int input = findTensor(specs, name, "input", isOfBatch);
    if (bound[input])
      throw Error(std::string("input '") + name + "' is given twice");
    checkTensor(tensor, specs[input].dtype, getInputShape(input), Conversion::Numbers,
                isSharded ? "the shard of input" : "input", name, device);
    bound[input] = tensor;
  }
  for (size_t i = 0; i < specs.size(); ++i)
    if (isOfBatch(specs[i]) && !bound[i])
      throw Error("the batch lacks input '" + specs[i].getName() + "'");
}

uint64_t hashInput(const DLTensor &tensor, const Shard &full, proto::DType dtype) {
  if (full.getNumElements() == 0)
    return 0;
  if (isDense(tensor) && isSameType(tensor.dtype, getHostType(dtype)))
    return XXH3_64bits(getData(tensor), full.getNumElements() * (tensor.dtype.bits / 8));
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  alignas(8) std::array<std::byte, 1 << 14> piece{};
  size_t filled = 0;
  streamShard(tensor, full, dtype, [&](size_t bytes) {
    if (filled == piece.size())
      XXH3_64bits_update(&state, piece.data(), std::exchange(filled, 0));
    std::span<std::byte> next(piece.data() + filled, std::min(bytes, piece.size() - filled));
    filled += next.size();
    return next;
  });
  XXH3_64bits_update(&state, piece.data(), filled);
  return XXH3_64bits_digest(&state);
}

} // namespace autopar
