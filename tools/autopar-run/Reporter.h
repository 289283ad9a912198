#ifndef AUTOPAR_TOOLS_RUN_REPORTER_H
#define AUTOPAR_TOOLS_RUN_REPORTER_H

#include "Event.h"
#include "autopar/Support/Descriptor.h"

#include <optional>

namespace autopar::run {

enum class Format : uint8_t { Auto, Text, Json, Bar };

/// Writes events to the standard output and to a log file.
class Reporter {
public:
  /// `logPath` may be empty. Throws Error if the log cannot be opened.
  Reporter(Format format, const std::string &logPath, int64_t logEvery, int64_t lastStep);
  Reporter(const Reporter &) = delete;
  Reporter &operator=(const Reporter &) = delete;
  /// Ends the bar's line.
  ~Reporter();

  void setLastStep(int64_t step) { lastStep = step; }
  void report(const Event &event);
  /// Why a write failed, or empty. It is not thrown, so that the run can still save its state.
  const std::string &getFailure() const { return failure; }

private:
  void print(std::string_view text);
  void updateBar(const Event &event);

  Format format;
  std::string logPath;
  Descriptor log;
  int64_t logEvery, lastStep;
  std::string failure;

  /// What the terminal's last line shows.
  std::string bar;
  /// The first step that was reported and its end, from which the speed is measured.
  std::optional<int64_t> firstStep;
  Clock::time_point firstTime, drawTime;
};

/// "[####----] 50/100  1:05 left  loss 2.5", in at most `columns` characters.
std::string printBar(const Event &event, int64_t lastStep, std::optional<double> secondsPerStep,
                     size_t columns);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_REPORTER_H
