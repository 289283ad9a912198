#include "autopar/Strategy/Strategy.h"

#include "Harness.h"
#include "autopar/Support/Error.h"

namespace autopar::fuzz {

void readInput(std::string_view bytes) {
  std::string printed = printStrategy(parseStrategy(bytes, "input"));
  try {
    require(printStrategy(parseStrategy(printed, "printed")) == printed,
            "a complete strategy stays as it is");
  } catch (const Error &error) {
    require(false, error.what());
  }
}

} // namespace autopar::fuzz
