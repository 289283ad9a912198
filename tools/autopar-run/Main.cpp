#include "Job.h"
#include "autopar/Support/Error.h"

#include <cstdlib>
#include <iostream>

using namespace autopar::run;

int main(int argc, char **argv) {
  // NCCL reads this once, and this process is all ours. It lets communicators run side by side.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/0);
  try {
    Arguments arguments(std::vector<std::string>(argv + 1, argv + argc), getFlags());
    if (arguments.has("--help"))
      std::cout << getUsage();
    else if (arguments.has("--version"))
      std::cout << "autopar-run " AUTOPAR_RUN_VERSION "\n";
    else
      return runJob(readOptions(arguments));
    if (!std::cout.flush())
      throw autopar::Error("cannot write to the standard output");
    return 0;
  } catch (const std::exception &error) {
    // In one write, so that the messages of several processes do not mingle.
    std::cerr << "autopar-run: error: " + std::string(error.what()) + "\n";
    return 1;
  }
}
