// An input is a program, and then each file beside it after "\n@@SUFFIX\n".

#include "autopar/Import/Paddle.h"

#include "Harness.h"
#include "Imported.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/StringRef.h"

namespace autopar::fuzz {

static ImportedModel importSized(const std::string &path, ImportOptions options) {
  try {
    return importPaddle(path, options);
  } catch (const Error &error) {
    llvm::StringRef name = llvm::StringRef(error.what()).split("need a size: '").second;
    if (name.empty())
      throw;
    options.dims[name.split('\'').first.str()] = 3;
    return importPaddle(path, options);
  }
}

void readInput(std::string_view bytes) {
  auto [program, rest] = llvm::StringRef(bytes).split("\n@@");
  for (std::string suffix : {".pdiparams", ".pdiparams.info", ".pdparams"}) {
    auto [before, own] = llvm::StringRef(bytes).split("\n@@" + suffix + "\n");
    if (before.size() < bytes.size())
      stageFile("model" + suffix, own.split("\n@@").first);
    else
      std::remove((getFolder() + "/model" + suffix).c_str());
  }
  std::string path = stageFile(program.starts_with("{") ? "model.json" : "model.pdmodel", program);
  const char *losses[] = {"", "none", "", "", "", "", "", "mse"};
  ImportedModel model = importSized(path, {.loss = losses[bytes.size() % std::size(losses)],
                                           .isTraining = bytes.size() % 3 != 0});
  checkModel(model);
  if (llvm::StringRef(bytes).contains("\n@@.pdparams\n"))
    exportPaddle(path, model.weights, getFolder() + "/tuned.pdparams");
}

} // namespace autopar::fuzz
