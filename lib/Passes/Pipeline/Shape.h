#ifndef AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H
#define AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H

#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Shares.h"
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

/// For each chunk, how fast its stage is taken to be: its share of `pp`, which is 1 on average.
inline std::vector<double> getChunkSpeeds(const Mesh &mesh, const PipelineShape &shape) {
  std::vector<double> speeds;
  std::vector<double> shares =
      getRelativeShares(mesh.findAxis(AxisRole::Pipeline).value_or(Axis()));
  for (int chunk = 0; chunk < shape.getNumChunks(); ++chunk)
    speeds.push_back(shares[shape.getStage(chunk)]);
  return speeds;
}

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PIPELINE_SHAPE_H
