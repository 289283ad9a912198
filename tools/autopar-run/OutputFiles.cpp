#include "OutputFiles.h"

#include "Dataset.h"
#include "autopar/IO/WeightFiles.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <filesystem>
#include <unistd.h>

namespace autopar::run {
namespace {

void checkWritable(const std::filesystem::path &path) {
  std::filesystem::path folder = std::filesystem::path(resolvePath(path)).parent_path();
  std::error_code ignored;
  if (is_directory(path, ignored))
    throw Error("cannot write '" + path.string() + "': it is a folder");
  if (!is_directory(folder, ignored) || access(folder.c_str(), W_OK) != 0)
    throw Error("cannot write '" + path.string() + "': its folder is missing or read-only");
}

void makeWritableFolder(const std::string &path) {
  checkCheckpointFolder(path);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error || access(path.c_str(), W_OK) != 0)
    throw Error("cannot write to --checkpoints " + quote(path) + ": " +
                (error ? error.message() : "it is read-only"));
}

/// A corpus has too many files to resolve each one's path. They exist, so only an output that
/// exists can be one of them.
std::vector<std::string> listEndangeredData(const DataOptions &data,
                                            const std::vector<NamedPath> &outputs) {
  std::vector<std::string> endangered, paths = listDataFiles(data);
  std::error_code absent;
  for (const NamedPath &output : outputs)
    if (std::filesystem::exists(output.path, absent))
      std::ranges::copy_if(paths, std::back_inserter(endangered), [&](const std::string &path) {
        return std::filesystem::equivalent(path, output.path, absent);
      });
  return endangered;
}

std::vector<NamedPath> listInputs(const Options &options, const std::vector<NamedPath> &outputs) {
  std::vector<NamedPath> inputs = {{"the executable", options.executable},
                                   {"--mapping", options.mapping}};
  auto add = [&](const char *role, const std::vector<std::string> &paths) {
    for (const std::string &path : paths)
      inputs.push_back({role, path});
  };
  add("--weights", listWeightFiles(options.weights));
  add("the data", listEndangeredData(options.data, outputs));
  add("the held-out data", listEndangeredData(options.heldOut, outputs));
  return inputs;
}

} // namespace

void prepareOutputs(const Options &options) {
  // The folder is made first, since the other files may lie in it.
  if (!options.checkpoints.empty())
    makeWritableFolder(options.checkpoints);
  std::string weights = options.output;
  if (std::error_code ignored; std::filesystem::is_directory(weights, ignored))
    weights += std::string("/") + modelFileName;
  std::vector<NamedPath> outputs = {
      {"--output", weights}, {"--trace", options.trace}, {"--log", options.log}};
  requireSeparateOutputs(listInputs(options, outputs), outputs);
  for (const NamedPath &output : outputs)
    requireOutsideCheckpoints(output.role, output.path, options.checkpoints);
  for (const std::string &path : {weights, options.trace})
    if (!path.empty())
      checkWritable(path);
}

} // namespace autopar::run
