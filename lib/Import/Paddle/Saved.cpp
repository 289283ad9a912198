#include "Saved.h"

#include "Import/Files.h"
#include "WeightFiles.h"
#include "autopar/Import/Paddle.h"

#include <filesystem>

namespace autopar::paddle {

namespace fs = std::filesystem;

static bool isPresent(const std::string &path) {
  std::error_code code;
  return fs::exists(fs::symlink_status(path, code));
}

StringRef findSuffix(StringRef path) {
  for (StringRef suffix : {".json", ".pdmodel", ".pdiparams", ".pdparams"})
    if (path.ends_with(suffix))
      return suffix;
  return "";
}

Saved::Saved(const std::string &path) {
  constexpr size_t largestProgram = 128 << 20;
  programSuffix = findSuffix(path);
  prefix = StringRef(path).drop_back(programSuffix.size());
  if (programSuffix != ".json" && programSuffix != ".pdmodel") {
    bool isNew = isPresent(prefix + ".json"), isOld = isPresent(prefix + ".pdmodel");
    require(isNew || isOld, path + ": there is neither " + cite(prefix + ".json") + " nor " +
                                cite(prefix + ".pdmodel") +
                                "; paddle.jit.save writes a program beside its weights");
    require(!isNew || !isOld, path + ": both " + cite(prefix + ".json") + " and " +
                                  cite(prefix + ".pdmodel") + " exist; name one of them");
    programSuffix = isNew ? ".json" : ".pdmodel";
  }
  context.printOpOnDiagnostic(false);
  bool exists = readBeside(programSuffix, [&](StringRef bytes, Graph &own) {
    require(bytes.size() <= largestProgram, "it is larger than the limit of 128 MiB for a program");
    own = programSuffix == ".json" ? readPir(bytes, &context) : readLegacy(bytes, &context);
  });
  require(exists, "cannot read " + cite(path) + ": there is no such file");
  hasRecords = readBeside(".pdiparams", readRecords) || graph.weights.empty();
  if (graph.isLegacy && !readBeside(".pdiparams.info", readInfo) && findFile(".pdiparams"))
    graph.warnings.insert("there is no " + cite(prefix + ".pdiparams.info") +
                          " to say which weights are frozen, so all float parameters will train");
}

bool Saved::readBeside(StringRef suffix, function_ref<void(StringRef, Graph &)> read) {
  std::string path = prefix + suffix.str();
  if (!isPresent(path))
    return false;
  StringRef bytes = (files[suffix.str()] = mapRegularFile(path))->getBuffer();
  try {
    read(bytes, graph);
  } catch (const Error &error) {
    refuse(path + ": " + error.what());
  }
  return true;
}

const llvm::MemoryBuffer *Saved::findFile(StringRef suffix) const {
  auto found = files.find(suffix);
  return found == files.end() ? nullptr : found->second.get();
}

std::vector<std::string> Saved::getPaths() const {
  std::vector<std::string> paths;
  for (const char *suffix :
       {".json", ".pdmodel", ".pdiparams", ".pdiparams.info", ".pdparams", ".pdopt"})
    if (isPresent(prefix + suffix))
      paths.push_back(prefix + suffix);
  return paths;
}

} // namespace autopar::paddle

bool autopar::isPaddlePath(const std::string &path) {
  using namespace paddle;
  std::error_code code;
  return !findSuffix(path).empty() || (!fs::is_regular_file(path, code) &&
                                       (isPresent(path + ".json") || isPresent(path + ".pdmodel")));
}
