#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TIMEOUT_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TIMEOUT_H

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

namespace autopar {

/// `requested`, or if that is 0, AUTOPAR_TIMEOUT or the default. Throws Error.
double chooseTimeout(double requested);

/// The time left until a time-out. A long gap between two checks means that this process was
/// suspended too, as by Ctrl-Z or a scheduler, and counts as a short one.
class Patience {
public:
  static constexpr std::chrono::milliseconds longestSleep{100};

  explicit Patience(double seconds) : left(seconds) {}

  bool isSpent() {
    Clock::time_point now = Clock::now();
    left -= std::min(std::chrono::duration<double>(now - lastLook).count(), 1.0);
    lastLook = now;
    return left <= 0;
  }

private:
  using Clock = std::chrono::steady_clock;

  double left;
  Clock::time_point lastLook = Clock::now();
};

/// Such as "for ranks 1, 3 in all_reduce of ...".
std::string describeWait(std::vector<int> missing, const std::string &operation);
std::string describeTimeout(int rank, double seconds, const std::string &wait);

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TIMEOUT_H
