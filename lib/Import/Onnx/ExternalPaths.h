#ifndef AUTOPAR_LIB_IMPORT_ONNX_EXTERNALPATHS_H
#define AUTOPAR_LIB_IMPORT_ONNX_EXTERNALPATHS_H

#include <string>

namespace autopar::onnx {

/// Follows the links to the file that a model names as `location`. It must lie in the model's
/// folder. If the model is a link of a Hugging Face cache, it may be a link to the same blobs too.
std::string findExternalData(const std::string &modelPath, const std::string &location);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_EXTERNALPATHS_H
