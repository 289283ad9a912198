#ifndef AUTOPAR_RUNTIME_WEIGHTFILES_H
#define AUTOPAR_RUNTIME_WEIGHTFILES_H

#include "autopar/Runtime/LoadedExecutable.h"
#include "autopar/Runtime/Safetensors.h"

#include <map>

namespace autopar {

/// What a Hugging Face folder calls its weights when they are in one file.
constexpr const char *modelFileName = "model.safetensors";

/// The mapped weights of a safetensors file, or of a Hugging Face folder with one or with an index.
class WeightFiles {
public:
  /// A folder's tensors take the names of `state` where those differ as `transformers` allows: by
  /// the base model's prefix, or by the old names of a layer norm's weights. Throws Error.
  WeightFiles(const std::string &path, std::span<const TensorSpec> state);

  /// Alive as long as this object.
  std::span<const NamedTensor> getTensors() const { return tensors; }

private:
  void addFile(const std::string &path);
  void addIndexed(const std::string &folder, const std::string &indexPath);
  void adoptNames(std::span<const TensorSpec> state);

  std::map<std::string, SafetensorsFile> files;
  std::vector<NamedTensor> tensors;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_WEIGHTFILES_H
