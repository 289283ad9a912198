#include "autopar/Import/Onnx.h"

#include "Harness.h"
#include "autopar/Dialect/Ops.h"
#include "autopar/Support/Error.h"
#include "mlir/Parser/Parser.h"

#include <numeric>

// MLIR's and protobuf's libraries are not instrumented, so they would not undo the poisoning that
// their headers do.
// NOLINTNEXTLINE(readability-identifier-naming): ASan's name.
extern "C" const char *__asan_default_options() { return "allow_user_poisoning=0"; }

namespace autopar::fuzz {

static ImportedModel importBinding(const std::string &path, ImportOptions options) {
  try {
    return importOnnx(path, options);
  } catch (const Error &error) {
    if (!StringRef(error.what()).contains("need a size"))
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
  for (const auto &[name, tensor] : model.weights) {
    int64_t count =
        std::accumulate(tensor.shape, tensor.shape + tensor.ndim, int64_t{1}, std::multiplies());
    const volatile char *data = static_cast<const char *>(tensor.data);
    require(*name != '\0' && count > 0, "a weight has a name and elements");
    // ASan sees whether the bytes are there.
    static_cast<void>(data[0] + data[count * tensor.dtype.bits / 8 - 1]);
  }
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect>();
  require(static_cast<bool>(parseSourceString<ModuleOp>(model.program, &context)),
          "the program parses back and verifies");
}

} // namespace autopar::fuzz
