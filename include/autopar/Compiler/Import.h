#ifndef AUTOPAR_COMPILER_IMPORT_H
#define AUTOPAR_COMPILER_IMPORT_H

#include "autopar/Import/Onnx.h"
#include "autopar/Import/Paddle.h"

namespace autopar {

enum class ModelFormat : uint8_t { Onnx, Paddle };

/// From the JSON that autoparImportOnnx or autoparImportPaddle takes. Throws Error.
ImportOptions parseImportOptions(std::string_view json, ModelFormat format);

/// Refuses a path that is one of the model's own files. Throws Error.
void checkNotSource(const ImportedModel &model, const std::string &path);
/// Writes a safetensors file. Throws Error.
void saveWeights(const ImportedModel &model, const std::string &path);

} // namespace autopar

#endif // AUTOPAR_COMPILER_IMPORT_H
