#ifndef AUTOPAR_TOOLS_SCHEDULE_PICTURE_H
#define AUTOPAR_TOOLS_SCHEDULE_PICTURE_H

#include "autopar/Pipeline/Simulator.h"

#include <ostream>

namespace autopar {

/// A schedule's run on stages that all cost the same.
struct Picture {
  /// `stageCost` is for all of a stage's chunks together. Throws Error.
  Picture(const PipelineShape &shape, int microBatches, const ChunkCost &stageCost);

  void printText(std::ostream &out) const;
  void printSvg(std::ostream &out) const;

private:
  std::string getSummary() const;

  PipelineShape shape;
  int microBatches;
  ChunkCost stageCost;
  Schedule schedule;
  Simulation run;
};

} // namespace autopar

#endif // AUTOPAR_TOOLS_SCHEDULE_PICTURE_H
