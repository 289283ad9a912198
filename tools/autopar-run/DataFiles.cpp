#include "DataFiles.h"

#include "TokenFile.h"
#include "autopar/IO/BatchFile.h"
#include "autopar/IO/Npy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/MappedFile.h"
#include "autopar/Support/Text.h"

namespace autopar::run {

const TensorSpec &findInput(std::span<const TensorSpec> inputs, const std::string &name) {
  std::vector<std::string> names;
  for (const TensorSpec &spec : inputs) {
    if (spec.getName() == name)
      return spec;
    names.push_back(spec.getName());
  }
  throw Error("the program has no input " + quote(name) + suggest(name, names));
}

int64_t getBatchSize(std::span<const TensorSpec> inputs) {
  if (inputs.empty())
    throw Error("the program has no inputs");
  for (const TensorSpec &spec : inputs)
    if (spec.shape.empty() || spec.shape[0] == 0 || spec.shape[0] != inputs[0].shape[0])
      throw Error("input " + quote(spec.getName()) + " has shape " + printShape(spec.shape) +
                  ", but every input needs one row for each sample of a batch; give full batches "
                  "with --batches");
  return inputs[0].shape[0];
}

static int64_t countBytes(DLDataType type, std::span<const int64_t> shape) {
  return Shard::full(shape).getNumElements() * (type.bits / 8);
}

/// Each batch is one sample, since the inputs need not have rows.
static Dataset openBatches(const std::string &path, std::span<const TensorSpec> inputs) {
  auto file = std::make_shared<BatchFile>(path, inputs);
  std::vector<Column> columns;
  for (const auto &[name, tensor] : file->getBatch(0))
    columns.push_back({name, tensor.dtype, findInput(inputs, name).shape,
                       viewBytes(getData(tensor), file),
                       countBytes(tensor.dtype, getShape(tensor))});
  return {std::move(columns), file->getNumBatches(), std::nullopt};
}

constexpr std::string_view npyExtension = ".npy";

/// The input and the path in "NAME=FILE.npy" or "NAME.npy".
static std::pair<std::string, std::string> splitNpyItem(const std::string &item) {
  // A name has no slash, whereas a folder may have an equals sign.
  if (size_t equals = item.find('='); equals < item.find('/'))
    return {item.substr(0, equals), item.substr(equals + 1)};
  std::string base = item.substr(item.rfind('/') + 1);
  return {base.substr(0, base.rfind(npyExtension)), item};
}

static Dataset openSamples(const DataOptions &options, std::span<const TensorSpec> inputs) {
  const std::vector<std::string> &items = options.samples;
  int64_t batchSize = getBatchSize(inputs), numSamples = 0;
  std::vector<Column> columns;
  auto add = [&](const std::string &name, const DLTensor &stored,
                 std::shared_ptr<const void> owner) {
    const Shape &shape = findInput(inputs, name).shape;
    std::span<const int64_t> row = std::span(shape).subspan(1);
    if (std::ranges::count(columns, name, &Column::name) > 0)
      throw Error("input " + quote(name) + " is given twice");
    if (stored.ndim == 0 || !std::ranges::equal(getShape(stored).subspan(1), row))
      throw Error("input " + quote(name) + " has shape " + printShape(getShape(stored)) +
                  ", which is not a list of samples of shape " + printShape(row));
    if (!columns.empty() && stored.shape[0] != numSamples)
      throw Error("input " + quote(name) + " has " + std::to_string(stored.shape[0]) +
                  " samples, but " + quote(columns[0].name) + " has " + std::to_string(numSamples));
    numSamples = stored.shape[0];
    if (numSamples < (options.isHeldOut ? 1 : batchSize))
      throw Error("input " + quote(name) + " has " + std::to_string(numSamples) +
                  " samples, but a batch takes " + std::to_string(batchSize));
    columns.push_back({name, stored.dtype, shape, viewBytes(getData(stored), std::move(owner)),
                       countBytes(stored.dtype, row)});
  };

  for (const std::string &item : items) {
    if (!item.ends_with(npyExtension)) {
      auto file = std::make_shared<SafetensorsFile>(item);
      for (const NamedTensor &stored : file->getTensors())
        withContext(item, [&] { add(stored.name, stored.tensor, file); });
      continue;
    }
    auto [name, path] = splitNpyItem(item);
    auto file = std::make_shared<MappedFile>(path);
    withContext(path, [&] {
      Array array = parseNpy(std::as_bytes(std::span(file->getBytes())));
      add(name, makeTensor(array.data.data(), array.type, array.shape), file);
    });
  }
  for (const TensorSpec &spec : inputs)
    if (std::ranges::count(columns, spec.getName(), &Column::name) == 0)
      throw Error("input " + quote(spec.getName()) + " is not in " +
                  listAlternatives({items.begin(), items.end()}));
  return {std::move(columns), numSamples, batchSize};
}

std::vector<std::string> listDataFiles(const DataOptions &options) {
  std::vector<std::string> paths;
  if (!options.batches.empty())
    paths.push_back(options.batches);
  for (const std::string &path : options.tokens)
    std::ranges::move(listTokenFiles(path), std::back_inserter(paths));
  for (const std::string &item : options.samples)
    paths.push_back(item.ends_with(npyExtension) ? splitNpyItem(item).second : item);
  return paths;
}

Dataset openDataset(const DataOptions &options, std::span<const TensorSpec> allInputs) {
  std::vector<TensorSpec> inputs;
  std::ranges::copy_if(allInputs, std::back_inserter(inputs),
                       [](const TensorSpec &spec) { return spec.role == proto::Tensor::BATCH; });
  Dataset data = !options.batches.empty()  ? openBatches(options.batches, inputs)
                 : !options.tokens.empty() ? openTokens(options, inputs)
                                           : openSamples(options, inputs);
  // Held-out data of the wrong type would otherwise show only hours later.
  std::string tokens = options.tokens.empty() ? "" : options.tokens.front();
  withContext(options.batches + tokens + listAlternatives(options.samples), [&] {
    for (const auto &[name, tensor] : data.getBatch(0, std::nullopt)) {
      const TensorSpec &spec = findInput(inputs, name);
      // Token ids are not accepted for an input of floats.
      checkTensor(tensor, spec.dtype, spec.shape,
                  options.tokens.empty() ? Conversion::Numbers : Conversion::Integers, "input",
                  name);
    }
  });
  return data;
}

} // namespace autopar::run
