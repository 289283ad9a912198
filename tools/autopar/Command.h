#ifndef AUTOPAR_TOOLS_AUTOPAR_COMMAND_H
#define AUTOPAR_TOOLS_AUTOPAR_COMMAND_H

#include "CommandLine.h"

namespace autopar {

Command getImportCommand();
Command getCompileCommand();
Command getPlanCommand();
Command getExplainCommand();
Command getVerifyCommand();
Command getProbeCommand();
Command getExportCommand();
Command getTopologyCommand();

/// Writes to the file, or to the standard output if `path` is "-".
void writeOutput(const std::string &path, const std::string &text);
void printWarning(std::string_view warning);

} // namespace autopar

#endif // AUTOPAR_TOOLS_AUTOPAR_COMMAND_H
