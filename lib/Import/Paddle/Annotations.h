#ifndef AUTOPAR_LIB_IMPORT_PADDLE_ANNOTATIONS_H
#define AUTOPAR_LIB_IMPORT_PADDLE_ANNOTATIONS_H

#include "Graph.h"

namespace autopar::paddle {

/// The mesh of the program's `shard_tensor` and `reshard` calls, as in "dp=2,mp=2", or "".
std::string findMesh(Graph &graph);

/// Gives the placement to a global that has none yet, and returns whether it has it now.
bool placeGlobal(ap::GlobalOp global, const Placement &placement);
Tensor constrain(const Tensor &x, const Placement &placement);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_ANNOTATIONS_H
