#include "Timeout.h"

#include "autopar/Runtime/Collectives/Transport.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

#include <cmath>
#include <sstream>

namespace autopar {

double chooseTimeout(double requested) {
  if (std::isnan(requested) || requested < 0)
    throw Error("the time-out must be a positive number of seconds");
  if (requested > 0)
    return requested;
  std::string text = getVariable("AUTOPAR_TIMEOUT");
  if (text.empty())
    return defaultTimeoutSeconds;
  double seconds = parseInRange<double>(text, 0, INFINITY).value_or(0);
  if (seconds == 0)
    throw Error("AUTOPAR_TIMEOUT is " + quote(text) + "; set it to a positive number of seconds");
  return seconds;
}

std::string describeWait(std::vector<int> missing, const std::string &operation) {
  constexpr size_t mostNamed = 8;
  std::ranges::sort(missing);
  missing.erase(std::ranges::unique(missing).begin(), missing.end());
  std::string text = missing.size() == 1 ? "for rank " : "for ranks ";
  for (size_t i = 0; i < std::min(missing.size(), mostNamed); ++i)
    text += (i == 0 ? "" : ", ") + std::to_string(missing[i]);
  if (missing.size() > mostNamed)
    text += " and " + std::to_string(missing.size() - mostNamed) + " more";
  return text + " in " + operation;
}

std::string describeTimeout(int rank, double seconds, const std::string &wait) {
  std::ostringstream text;
  text << "time-out: rank " << rank << " waited " << seconds << " s " << wait;
  return text.str();
}

} // namespace autopar
