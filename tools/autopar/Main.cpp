#include "Command.h"
#include "autopar/Core/File.h"

#include <iostream>

using namespace autopar;

void autopar::writeOutput(const std::string &path, const std::string &text) {
  if (path == "-")
    std::cout << text;
  else
    writeFile(path, text);
}

void autopar::printWarning(std::string_view warning) {
  std::cerr << "autopar: warning: " << warning << '\n';
}

int main(int argc, char **argv) {
  Command tool = {.name = "autopar",
                  .description = "Turns a serial training program into a parallel one",
                  .commands = {getImportCommand(), getCompileCommand(), getPlanCommand(),
                               getExplainCommand(), getVerifyCommand(), getProbeCommand(),
                               getExportCommand(), getTopologyCommand()}};
  return runTool(tool, argc, argv);
}
