#ifndef AUTOPAR_IO_WEIGHTFILES_H
#define AUTOPAR_IO_WEIGHTFILES_H

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/Safetensors.h"

#include <map>

namespace autopar {

/// What a Hugging Face folder calls its weights when they are in one file.
constexpr const char *modelFileName = "model.safetensors";

/// The mapped weights of a safetensors file, or of a Hugging Face folder with one or with an index.
class WeightFiles {
public:
  /// A folder's tensors take the names of `state` where those differ as `transformers` allows: by
  /// the base model's prefix, or by the old names of a layer norm's weights. Throws Error, also
  /// if `state` needs a tensor of an unknown dtype.
  WeightFiles(const std::string &path, std::span<const TensorSpec> state);

  /// The tensors live as long as this object.
  std::span<const NamedTensor> getTensors() const { return tensors; }
  /// A sentence that names the tensors for which `state` has no place, or "".
  const std::string &getWarning() const { return warning; }

private:
  const SafetensorsFile &open(const std::string &path);
  void add(const SafetensorsFile &file, const NamedTensor &tensor);
  void addFile(const std::string &path);
  void addIndexed(const std::string &folder);
  void adoptNames(std::span<const TensorSpec> state);
  void examineUse(const std::string &path, std::span<const TensorSpec> state);

  std::map<std::string, SafetensorsFile> files;
  std::vector<NamedTensor> tensors;
  /// For each tensor, the file's quoted name of its dtype if that is unknown, and otherwise "".
  std::vector<std::string> unknownTypes;
  std::string warning;
};

/// The files on which the weights at `path` depend. A folder's model.safetensors is among them even
/// if it is absent, since it would hide the shards. Throws Error if an index is malformed.
std::vector<std::string> listWeightFiles(const std::string &path);

} // namespace autopar

#endif // AUTOPAR_IO_WEIGHTFILES_H
