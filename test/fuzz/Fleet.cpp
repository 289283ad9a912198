#include "Harness.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Strategy/StrategyFile.h"
#include "autopar/Support/Error.h"

namespace autopar::fuzz {

void readInput(std::string_view bytes) {
  StrategyFile file = translateFleetStrategy(bytes, "input");
  try {
    parsePartialStrategy(file.text, "translated");
  } catch (const Error &error) {
    require(false, error.what());
  }
  // A file that is right for one size of job may be wrong for another.
  try {
    translateFleetStrategy(bytes, "input", 48);
  } catch (const Error &) {
    return;
  }
}

} // namespace autopar::fuzz
