#include "Imported.h"

#include "Harness.h"
#include "autopar/Dialect/Dist.h"
#include "mlir/Parser/Parser.h"

#include <numeric>

// MLIR's and protobuf's libraries are not instrumented, so they would not undo the poisoning that
// their headers do.
// NOLINTNEXTLINE(readability-identifier-naming): ASan's name.
extern "C" const char *__asan_default_options() { return "allow_user_poisoning=0"; }

namespace autopar::fuzz {

void checkModel(const ImportedModel &model) {
  for (const auto &[name, tensor] : model.weights) {
    int64_t count =
        std::accumulate(tensor.shape, tensor.shape + tensor.ndim, int64_t{1}, std::multiplies());
    const volatile char *data = static_cast<const char *>(tensor.data);
    require(*name != '\0' && count > 0, "a weight has a name and elements");
    // ASan sees whether the bytes are there.
    static_cast<void>(data[0] + data[count * tensor.dtype.bits / 8 - 1]);
  }
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<ap::ApDialect, dist::DistDialect>();
  require(static_cast<bool>(parseSourceString<ModuleOp>(model.program, &context)),
          "the program parses back and verifies");
}

} // namespace autopar::fuzz
