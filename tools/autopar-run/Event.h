#ifndef AUTOPAR_TOOLS_RUN_EVENT_H
#define AUTOPAR_TOOLS_RUN_EVENT_H

#include <chrono>
#include <string>
#include <variant>
#include <vector>

namespace autopar::run {

struct Field {
  std::string name;
  std::variant<bool, int64_t, double, std::string, std::vector<int64_t>> value;
  /// Whether the field appears only in JSON.
  bool isDetail = false;
};

using Clock = std::chrono::steady_clock;

/// The seconds from `begin` until now, as a detail.
inline Field measureSince(Clock::time_point begin, const char *name = "seconds") {
  return {name, std::chrono::duration<double>(Clock::now() - begin).count(), true};
}

/// One line of the log.
struct Event {
  /// "step", "evaluation", "checkpoint", "resume", "stop" or "note".
  std::string kind;
  int64_t step = 0;
  std::vector<Field> facts;
  /// The program's scalar outputs, and the experts' loads.
  std::vector<Field> outputs;
};

/// "  loss 2.5  lr 0.1"
std::string printFields(const Event &event);
/// "step 3  evaluation  loss 2.5"
std::string printText(const Event &event);
/// One object, on one line.
std::string printJson(const Event &event);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_EVENT_H
