#ifndef AUTOPAR_IMPORT_ONNX_H
#define AUTOPAR_IMPORT_ONNX_H

#include "autopar/Import/Model.h"

namespace autopar {

/// Throws Error.
ImportedModel importOnnx(const std::string &path, const ImportOptions &options);

} // namespace autopar

#endif // AUTOPAR_IMPORT_ONNX_H
