#include "autopar/Compiler/Import.h"

#include "autopar/IO/Safetensors.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "llvm/Support/JSON.h"

#include <filesystem>

namespace autopar {

OnnxOptions parseOnnxOptions(std::string_view json) {
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(json);
  if (!value)
    throw Error("the options are not JSON: " + llvm::toString(value.takeError()));
  OnnxOptions options;
  llvm::json::Path::Root root("options");
  llvm::json::ObjectMapper mapper(*value, root);
  if (!mapper || !mapper.mapOptional("dims", options.dims) ||
      !mapper.map("trainable", options.trainable) || !mapper.mapOptional("loss", options.loss) ||
      !mapper.mapOptional("loss_output", options.lossOutput))
    throw Error(llvm::toString(root.getError()));
  const std::string keys[] = {"dims", "trainable", "loss", "loss_output"};
  for (const auto &[key, given] : *value->getAsObject())
    if (!llvm::is_contained(keys, key.str()))
      throw Error("there is no option " + quote(key.str()) + suggest(key.str(), keys));
  return options;
}

void checkNotSource(const OnnxModel &model, const std::string &path) {
  for (const std::string &source : model.sources)
    if (std::error_code absent; std::filesystem::equivalent(source, path, absent))
      throw Error("the import would overwrite " + quote(source) + "; choose another file");
}

void saveWeights(const OnnxModel &model, const std::string &path) {
  checkNotSource(model, path);
  streamSafetensors(path, model.weights, [&](size_t index, int64_t) -> const std::byte * {
    return getData(model.weights[index].tensor);
  });
}

} // namespace autopar
