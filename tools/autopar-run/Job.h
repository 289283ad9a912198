#ifndef AUTOPAR_TOOLS_RUN_JOB_H
#define AUTOPAR_TOOLS_RUN_JOB_H

#include "Options.h"

namespace autopar::run {

/// Trains or evaluates as the options say, in step with the job's other processes. Returns the exit
/// status: 0, or that of the signal which stopped it. Throws Error.
int runJob(const Options &options);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_JOB_H
