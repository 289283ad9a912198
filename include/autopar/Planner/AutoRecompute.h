#ifndef AUTOPAR_PLANNER_AUTORECOMPUTE_H
#define AUTOPAR_PLANNER_AUTORECOMPUTE_H

#include "autopar/Dialect/Ops.h"
#include "autopar/strategy.pb.h"

namespace autopar {

/// Each figure is that of the rank on which it is largest.
struct Footprint {
  int64_t peakBytes = 0;
  double flops = 0;
};

/// Replaces the strategy's `recompute.auto` by the modules that meet its memory limit with the
/// fewest extra FLOPs, or by nothing if the serial program `module` fits as it is. `measure` plans
/// the program under a strategy. Throws Error if nothing fits.
void settleRecompute(ModuleOp module, proto::Strategy &strategy,
                     function_ref<Footprint(const proto::Strategy &)> measure);

} // namespace autopar

#endif // AUTOPAR_PLANNER_AUTORECOMPUTE_H
