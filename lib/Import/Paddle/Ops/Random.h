#ifndef AUTOPAR_LIB_IMPORT_PADDLE_OPS_RANDOM_H
#define AUTOPAR_LIB_IMPORT_PADDLE_OPS_RANDOM_H

#include "Import/Paddle/Node.h"

namespace autopar::paddle {

/// Reads the op's `seed` and its kin, and warns if they are set.
void ignoreSeed(Node &node);
/// Returns the rate in the argument `name`, or 0 if the op does not train in this entry.
double getDropoutRate(Node &node, StringRef name);
/// Zeroes elements at the rate in the argument `name`, and rescales the rest, if the op trains.
Tensor dropOut(Node &node, const Tensor &x, StringRef name);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_OPS_RANDOM_H
