#ifndef AUTOPAR_TOOLS_RUN_RESUME_H
#define AUTOPAR_TOOLS_RUN_RESUME_H

#include "Setup.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar::run {

struct Resumed {
  int64_t checkpoint;
  /// What differs from the run that saved it.
  std::vector<std::string> notes;
};

/// Loads the checkpoint that the options ask for, if there is one. Moves `status`, which is that of
/// a run that has not started, to its step and its place in the data. Throws Error.
std::optional<Resumed> resumeRun(Trainer &trainer, Setup &setup, Status &status);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_RESUME_H
