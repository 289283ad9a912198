#ifndef AUTOPAR_LIB_IMPORT_PADDLE_OPS_CONVOLUTIONS_H
#define AUTOPAR_LIB_IMPORT_PADDLE_OPS_CONVOLUTIONS_H

#include "Import/Formulas/Windows.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

/// Reads strides, dilations and paddings, and settles the padding for an input of `input`.
Window getWindow(Node &node, ArrayRef<int64_t> input, Dims sizes);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_OPS_CONVOLUTIONS_H
