#include "Import/Entry.h"
#include "Saved.h"
#include "WeightFiles.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Import/Paddle.h"
#include "autopar/Support/Paths.h"

#include <filesystem>

namespace autopar::paddle {

/// Points each weight at its new value, which lies in `copies` if it had to be converted.
static void replaceWeights(Graph &graph, std::span<const NamedTensor> given,
                           std::deque<std::vector<std::byte>> &copies) {
  llvm::StringMap<const DLTensor *> tensors;
  for (const auto &[name, tensor] : given) {
    require(graph.weights.contains(name),
            "the weights hold " + cite(name) + ", which the program lacks");
    tensors[name] = &tensor;
  }
  for (auto &[name, weight] : graph.weights) {
    if (weight.type.getNumElements() == 0)
      continue;
    const DLTensor *tensor = tensors.lookup(name);
    require(tensor, "the weights lack " + cite(name));
    DLDataType type = viewWeight("", weight.type, "").tensor.dtype;
    proto::DType dtype = proto::F32;
    while (!isSameType(getHostType(dtype), type))
      dtype = static_cast<proto::DType>(dtype + 1);
    Shape shape = weight.type.getShape().vec();
    checkTensor(*tensor, dtype, shape, Conversion::IntegersAndFloats, "the weight", name);
    const std::byte *data = getData(*tensor);
    if (!isDense(*tensor) || !isSameType(tensor->dtype, type)) {
      std::byte *copy = copies.emplace_back(countBytes(weight.type)).data();
      extractShard(*tensor, Shard::full(shape), dtype, copy);
      data = copy;
    }
    weight.bytes = StringRef(reinterpret_cast<const char *>(data), countBytes(weight.type));
  }
}

static void exportModel(const std::string &path, std::span<const NamedTensor> weights,
                        const std::string &target) {
  Saved saved(path);
  StringRef suffix = findSuffix(target);
  std::string prefix = StringRef(target).drop_back(suffix.size()).str();
  std::error_code code;
  std::string last = std::filesystem::path(prefix).filename();
  require(!last.empty() && last != "." && last != "..",
          cite(target) + " is a folder, but Paddle's files need a prefix, such as 'tuned/model'");
  bool isStateDict = suffix == ".pdparams";
  require(isStateDict ||
              llvm::is_contained({StringRef(), StringRef(".pdiparams"), saved.getProgramSuffix()},
                                 suffix),
          "the program stays a " + saved.getProgramSuffix() + " file, so it cannot be written as " +
              cite(target));
  std::deque<std::vector<std::byte>> copies;
  replaceWeights(saved.graph, weights, copies);
  StateDict state = getStateDict(saved.graph);
  if (isStateDict)
    saved.readBeside(".pdparams",
                     [&](StringRef bytes, Graph &graph) { state = updateStateDict(bytes, graph); });

  std::vector<NamedPath> sources, targets;
  for (const std::string &source : saved.getPaths())
    sources.push_back({"the imported model", source});
  SmallVector<StringRef> copied;
  for (StringRef own : {saved.getProgramSuffix(), StringRef(".pdiparams.info")})
    if (!isStateDict && saved.findFile(own))
      targets.push_back({"the export", prefix + copied.emplace_back(own).str()});
  targets.push_back({"the export", isStateDict ? target : prefix + ".pdiparams"});
  requireSeparateOutputs(sources, targets);

  if (auto folder = std::filesystem::path(prefix).parent_path(); !folder.empty())
    if (!std::filesystem::create_directories(folder, code) && code)
      refuse("cannot make the folder " + cite(folder.string()) + ": " + code.message());
  if (isStateDict || !saved.graph.weights.empty())
    streamFile(targets.back().path, [&](const Append &append) {
      if (isStateDict)
        writeStateDict(state, append);
      else
        writeRecords(saved.graph, append);
    });
  for (StringRef own : copied)
    writeFile(prefix + own.str(), saved.findFile(own)->getBuffer());
}

} // namespace autopar::paddle

void autopar::exportPaddle(const std::string &path, std::span<const AutoparNamedTensor> weights,
                           const std::string &target) {
  paddle::exportModel(path, weights, target);
}
