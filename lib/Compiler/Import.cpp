#include "autopar/Compiler/Import.h"

#include "autopar/IO/Safetensors.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace autopar {

ImportOptions parseImportOptions(std::string_view json, ModelFormat format) {
  using Json = nlohmann::json;
  Json all = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (all.is_discarded())
    throw Error("the options are not JSON");
  auto expect = [](bool holds, const std::string &kind, const std::string &place) {
    if (!holds)
      throw Error("expected " + kind + " at options" + place);
  };
  auto readString = [&](const Json &value, const std::string &place) {
    expect(value.is_string(), "string", place);
    return value.get<std::string>();
  };
  expect(all.is_object(), "object", "");
  ImportOptions options;
  for (const auto &[key, value] : all.get_ref<const Json::object_t &>()) {
    if (key == "dims") {
      expect(value.is_object(), "object", ".dims");
      for (const auto &[name, size] : value.get_ref<const Json::object_t &>()) {
        double number = size.is_number() ? size.get<double>() : NAN;
        expect(std::trunc(number) == number && std::abs(number) < 0x1p63, "integer",
               ".dims." + name);
        options.dims[name] = size.get<int64_t>();
      }
    } else if (key == "training" && format == ModelFormat::Paddle) {
      expect(value.is_boolean(), "true or false", ".training");
      options.isTraining = value.get<bool>();
    } else if (key == "trainable" && format == ModelFormat::Onnx) {
      if (value.is_null())
        continue;
      expect(value.is_array(), "array", ".trainable");
      std::vector<std::string> &patterns = options.trainable.emplace();
      for (const Json &pattern : value)
        patterns.push_back(
            readString(pattern, ".trainable[" + std::to_string(patterns.size()) + "]"));
    } else if (key == "loss" || key == "loss_output") {
      (key == "loss" ? options.loss : options.lossOutput) = readString(value, "." + key);
    } else {
      const std::string keys[] = {"dims", format == ModelFormat::Onnx ? "trainable" : "training",
                                  "loss", "loss_output"};
      throw Error("there is no option " + quote(key) + suggest(key, keys));
    }
  }
  return options;
}

void checkNotSource(const ImportedModel &model, const std::string &path) {
  for (const std::string &source : model.sources)
    if (std::error_code absent; std::filesystem::equivalent(source, path, absent))
      throw Error("the import would overwrite " + quote(source) + "; choose another file");
}

void saveWeights(const ImportedModel &model, const std::string &path) {
  if (!model.whyNoWeights.empty())
    throw Error(model.whyNoWeights);
  checkNotSource(model, path);
  streamSafetensors(path, model.weights, [&](size_t index, int64_t) -> const std::byte * {
    return getData(model.weights[index].tensor);
  });
}

} // namespace autopar
