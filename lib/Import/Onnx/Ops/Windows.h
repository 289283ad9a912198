#ifndef AUTOPAR_LIB_IMPORT_ONNX_OPS_WINDOWS_H
#define AUTOPAR_LIB_IMPORT_ONNX_OPS_WINDOWS_H

#include "Import/Formulas/Windows.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

/// The window of a convolution of `x` by `weight`, from the node's attributes.
Window getFilterWindow(Node &node, const Tensor &x, const Tensor &weight,
                       bool isTransposed = false);
/// Convolves with the node's attributes. The bias may be null.
Tensor applyConv(Node &node, const Tensor &x, const Tensor &weight, const Tensor &bias);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_OPS_WINDOWS_H
