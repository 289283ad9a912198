#include "autopar/Import/Onnx.h"

#include "Harness.h"
#include "Imported.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/StringRef.h"

namespace autopar::fuzz {

static ImportedModel importBinding(const std::string &path, ImportOptions options) {
  try {
    return importOnnx(path, options);
  } catch (const Error &error) {
    if (!llvm::StringRef(error.what()).contains("need a size"))
      throw;
    options.dims["batch"] = 3;
    return importOnnx(path, options);
  }
}

void readInput(std::string_view bytes) {
  static const std::string external = stageFile("weights.bin", std::string(4096, '\1'));
  const std::string path = stageFile("model.onnx", bytes);
  const char *losses[] = {"", "none", "", "mse", "", "", "cross_entropy", ""};
  ImportedModel model = importBinding(path, {.loss = losses[bytes.size() % std::size(losses)]});

  for (const std::string &source : model.sources)
    require(source.ends_with("/model.onnx") || source.ends_with("/weights.bin"),
            "only the model's folder is read");
  checkModel(model);
}

} // namespace autopar::fuzz
