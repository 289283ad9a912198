#include "Replicas.h"

namespace autopar {

LogicalResult requireFullReplicas(ModuleOp module, dist::Layouts &layouts, StringRef option) {
  if (failed(requireLayouts(module)))
    return failure();
  Axes replicas = dist::getReplicaAxes(layouts.getMesh());
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (global.getKind() == ap::GlobalKind::Parameter && dist::uses(*layouts.get(global), replicas))
      return emitError(module.getLoc())
             << "communication." << option << " needs every replica to hold the full model, but "
             << "'layouts' splits '" << global.getSymName() << "' over a data-parallel axis";
  return success();
}

} // namespace autopar
