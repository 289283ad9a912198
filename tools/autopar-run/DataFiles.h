#ifndef AUTOPAR_TOOLS_RUN_DATAFILES_H
#define AUTOPAR_TOOLS_RUN_DATAFILES_H

#include "Dataset.h"

// In all of these, `inputs` are only those that the batch gives.

namespace autopar::run {

Dataset openTokens(const DataOptions &options, std::span<const TensorSpec> inputs);

/// Throws Error, suggesting the nearest name.
const TensorSpec &findInput(std::span<const TensorSpec> inputs, const std::string &name);
/// Dimension 0 of all inputs. Throws Error if they have no such size in common.
int64_t getBatchSize(std::span<const TensorSpec> inputs);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_DATAFILES_H
