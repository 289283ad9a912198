#ifndef AUTOPAR_TOOLS_RUN_FILELISTS_H
#define AUTOPAR_TOOLS_RUN_FILELISTS_H

#include "CommandLine.h"

#include <set>

namespace autopar::run {

/// Rewrites `--tokens a b`, as a shell expands a pattern, to `--tokens a --tokens b`, for the flags
/// in `lists`. If the operand stands nowhere else, it is the last word of the first such list.
std::vector<std::string> spreadFileLists(const std::vector<std::string> &words,
                                         const std::vector<Flag> &flags,
                                         const std::set<std::string> &lists);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_FILELISTS_H
