#ifndef AUTOPAR_LIB_PASSES_PIPELINE_BALANCE_H
#define AUTOPAR_LIB_PASSES_PIPELINE_BALANCE_H

#include "Model.h"

namespace autopar {

/// The best of the cuts for a pipeline, one fewer than it has chunks. There must be as many.
std::vector<Model::Cut> balance(const Model &model, ArrayRef<Model::Cut> cuts,
                                const PipelineShape &shape, ArrayRef<double> chunkSpeeds);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PIPELINE_BALANCE_H
