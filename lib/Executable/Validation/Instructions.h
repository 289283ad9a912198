#ifndef AUTOPAR_LIB_EXECUTABLE_VALIDATION_INSTRUCTIONS_H
#define AUTOPAR_LIB_EXECUTABLE_VALIDATION_INSTRUCTIONS_H

#include "Buffers.h"

#include <set>

namespace autopar::validation {

/// `pending` holds the indices of the collectives that have started and not been waited for.
void checkInstruction(const BufferValidator &buffers, int numKernels,
                      const proto::Instruction &instruction, int index, std::set<int> &pending);

} // namespace autopar::validation

#endif // AUTOPAR_LIB_EXECUTABLE_VALIDATION_INSTRUCTIONS_H
