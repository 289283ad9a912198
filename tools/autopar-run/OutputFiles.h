#ifndef AUTOPAR_TOOLS_RUN_OUTPUTFILES_H
#define AUTOPAR_TOOLS_RUN_OUTPUTFILES_H

#include "Options.h"

namespace autopar::run {

/// Makes the checkpoints' folder. Throws Error if an output could not be written, or would replace
/// an input or another output, so that this shows before training and not after it.
void prepareOutputs(const Options &options);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_OUTPUTFILES_H
