#include "autopar/IO/WeightFiles.h"

#include "WeightNames.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

namespace autopar {
namespace {

constexpr const char *indexName = "model.safetensors.index.json";

/// Replaces the start of a file's names.
struct Renaming {
  std::string from, to;

  /// Returns "" if the name has another prefix.
  std::string apply(std::string name) const {
    for (auto [old, present] :
         {std::pair<std::string_view, const char *>{".gamma", ".weight"}, {".beta", ".bias"}})
      if (name.ends_with("LayerNorm" + std::string(old)))
        name.replace(name.size() - old.size(), old.size(), present);
    return name.starts_with(from) ? to + name.substr(from.size()) : "";
  }
  auto operator<=>(const Renaming &) const = default;
};

/// The name up to and including its first dot, or "".
std::string getPrefix(std::string_view name) {
  return std::string(name.substr(0, name.find('.') + 1));
}

/// The path of each tensor's file.
std::map<std::string, std::string> readIndex(const std::string &folder) {
  using Json = nlohmann::json;
  std::string indexPath = folder + "/" + indexName;
  Json index;
  try {
    index = Json::parse(MappedFile(indexPath).getBytes());
  } catch (const Json::exception &error) {
    throw Error(indexPath + ": it is not JSON: " + error.what());
  }
  auto places = index.find("weight_map");
  if (places == index.end() || !places->is_object())
    throw Error(indexPath + ": it is not a JSON object with a weight_map");
  std::map<std::string, std::string> paths;
  for (const auto &[name, place] : places->get_ref<const Json::object_t &>()) {
    const auto *fileName = place.get_ptr<const std::string *>();
    // Links are followed, since the Hugging Face cache consists of them.
    if (fileName == nullptr || fileName->find_first_of("/\0", 0, 2) != std::string::npos)
      throw Error(indexPath + ": the place of " + quote(name) + " is not a file in its folder");
    paths[name] = folder + "/" + *fileName;
  }
  return paths;
}

} // namespace

std::vector<std::string> listWeightFiles(const std::string &path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored))
    return {path};
  std::set<std::string> paths = {path + "/" + modelFileName};
  if (!std::filesystem::exists(*paths.begin(), ignored) &&
      std::filesystem::exists(path + "/" + indexName, ignored)) {
    paths.insert(path + "/" + indexName);
    for (const auto &[name, file] : readIndex(path))
      paths.insert(file);
  }
  return {paths.begin(), paths.end()};
}

WeightFiles::WeightFiles(const std::string &path, std::span<const TensorSpec> state) {
  std::error_code ignored;
  bool isFolder = std::filesystem::is_directory(path, ignored);
  if (!isFolder)
    addFile(path);
  else if (std::filesystem::exists(path + "/" + modelFileName, ignored))
    addFile(path + "/" + modelFileName);
  else if (std::filesystem::exists(path + "/" + indexName, ignored))
    addIndexed(path);
  else
    throw Error("the folder " + quote(path) + " holds neither " + modelFileName + " nor " +
                indexName);
  if (isFolder)
    adoptNames(state);
  examineUse(path, state);
}

const SafetensorsFile &WeightFiles::open(const std::string &path) {
  return files.try_emplace(path, path, Links::Follow, UnknownTypes::Keep).first->second;
}

void WeightFiles::add(const SafetensorsFile &file, const NamedTensor &tensor) {
  auto type = file.getUnknownTypes().find(tensor.name);
  tensors.push_back(tensor);
  unknownTypes.push_back(type != file.getUnknownTypes().end() ? quote(type->second) : "");
}

void WeightFiles::addFile(const std::string &path) {
  const SafetensorsFile &file = open(path);
  for (const NamedTensor &tensor : file.getTensors())
    add(file, tensor);
}

void WeightFiles::addIndexed(const std::string &folder) {
  for (const auto &[name, path] : readIndex(folder)) {
    const SafetensorsFile &file = open(path);
    const NamedTensor *tensor = file.find(name);
    if (tensor == nullptr)
      throw Error(path + ": it lacks " + quote(name) + ", which the index places there");
    add(file, *tensor);
  }
}

void WeightFiles::examineUse(const std::string &path, std::span<const TensorSpec> state) {
  std::vector<std::string> given, known, unused;
  for (const NamedTensor &tensor : tensors)
    given.emplace_back(tensor.name);
  for (const TensorSpec &spec : state)
    if (spec.isWeight())
      known.insert(known.end(), spec.names.begin(), spec.names.end());
  std::vector<int> matches = matchNames(given, known);
  for (size_t i = 0; i < given.size(); ++i) {
    if (matches[i] < 0)
      unused.push_back(given[i]);
    else if (!unknownTypes[i].empty())
      throw Error(path + ": weight " + quote(given[i]) + " has the unknown dtype " +
                  unknownTypes[i] + "; convert it to f32, bf16 or f16");
  }
  if (!unused.empty())
    warning =
        quote(path) + " holds tensors that the program does not use: " + listNames(unused, 20);
}

void WeightFiles::adoptNames(std::span<const TensorSpec> state) {
  std::map<std::string_view, const char *> unclaimed;
  for (const TensorSpec &spec : state)
    if (spec.isWeight())
      for (const std::string &name : spec.names)
        unclaimed[name] = name.c_str();
  // Under a wrapper's prefix, one tensor may have the very name that the program has for another.
  std::vector<std::string> given, known;
  for (const NamedTensor &tensor : tensors)
    given.emplace_back(tensor.name);
  for (const auto &entry : unclaimed)
    known.emplace_back(entry.first);
  if (std::ranges::count(matchNames(given, known), -1) == 0)
    return;

  std::vector<NamedTensor *> strangers;
  for (NamedTensor &tensor : tensors)
    if (unclaimed.erase(tensor.name) == 0)
      strangers.push_back(&tensor);

  std::set<Renaming> candidates = {{}};
  for (const auto &entry : unclaimed)
    candidates.insert({"", getPrefix(entry.first)});
  for (const NamedTensor *tensor : strangers)
    candidates.insert({getPrefix(tensor->name), ""});
  // One renaming applies to all of the folder. If two fit equally well, either would be a guess.
  const Renaming *best = nullptr;
  int64_t most = 0;
  for (const Renaming &candidate : candidates) {
    int64_t count = std::ranges::count_if(strangers, [&](const NamedTensor *tensor) {
      return unclaimed.contains(candidate.apply(tensor->name));
    });
    if (count >= most)
      best = count > std::exchange(most, count) ? &candidate : nullptr;
  }
  if (best == nullptr)
    return;
  for (NamedTensor *tensor : strangers)
    if (auto found = unclaimed.find(best->apply(tensor->name)); found != unclaimed.end())
      tensor->name = found->second;
}

} // namespace autopar
