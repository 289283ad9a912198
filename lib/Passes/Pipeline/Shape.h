#ifndef AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H
#define AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H

#include "autopar/Passes/Passes.h"
#include "autopar/Support/Error.h"

namespace autopar {

/// The strategy must have a pipeline. Throws Error.
inline PipelineShape getPipelineShape(ModuleOp module, const proto::Strategy &strategy) {
  int64_t stages = getGroupSize(dist::getPipelineAxes(dist::Layouts(module).getMesh()));
  if (stages != getGroupSize(dist::getPipelineAxes(Mesh::parse(strategy.mesh()))))
    throw Error("pipeline: the module's mesh is not the strategy's");
  return {parseScheduleKind(strategy.pipeline().schedule()), static_cast<int>(stages),
          static_cast<int>(strategy.pipeline().chunks())};
}

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H
