#include "Reporter.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"

#include <algorithm>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <system_error>

namespace autopar::run {

constexpr std::chrono::milliseconds redrawInterval(100);
constexpr std::string_view clearLine = "\r\x1b[K";

static bool isTerminal() { return isatty(STDOUT_FILENO) != 0 && getVariable("TERM") != "dumb"; }

static size_t getColumns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

static std::string describeFailure(const std::string &target) {
  return "cannot write to " + target + ": " + std::generic_category().message(errno);
}

static std::string printDuration(double seconds) {
  auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e12));
  auto pad = [](int64_t part) { return (part < 10 ? ":0" : ":") + std::to_string(part); };
  if (whole < 3600)
    return std::to_string(whole / 60) + pad(whole % 60);
  return std::to_string(whole / 3600) + pad(whole / 60 % 60) + pad(whole % 60);
}

std::string printBar(const Event &event, int64_t lastStep, std::optional<double> secondsPerStep,
                     size_t columns) {
  size_t width = std::min<size_t>(columns / 4, 30);
  auto filled = static_cast<size_t>(static_cast<double>(width) * static_cast<double>(event.step) /
                                    static_cast<double>(lastStep));
  std::string text = "[" + std::string(filled, '#') + std::string(width - filled, '-') + "] " +
                     std::to_string(event.step) + "/" + std::to_string(lastStep);
  if (secondsPerStep && event.step < lastStep)
    text += "  " + printDuration(*secondsPerStep * static_cast<double>(lastStep - event.step)) +
            " left";
  text += printFields(event);
  // Half a number would mislead, so fields are dropped entirely.
  return text.size() <= columns ? text
                                : text.substr(0, std::min(text.rfind("  ", columns), columns));
}

Reporter::Reporter(Format format, const std::string &logPath, int64_t logEvery, int64_t lastStep)
    : format(format), logPath(logPath), logEvery(logEvery), lastStep(lastStep) {
  if (format == Format::Auto)
    this->format = isTerminal() ? Format::Bar : Format::Text;
  if (logPath.empty())
    return;
  log = Descriptor(open(logPath.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (log.get() < 0)
    throw Error(describeFailure("'" + logPath + "'"));
}

Reporter::~Reporter() {
  if (!bar.empty())
    print("\n");
}

void Reporter::print(std::string_view text) {
  if (!writeAll(STDOUT_FILENO, text))
    failure = describeFailure("the standard output");
}

void Reporter::updateBar(const Event &event) {
  Clock::time_point now = Clock::now();
  std::optional<double> secondsPerStep;
  if (firstStep) {
    secondsPerStep = std::chrono::duration<double>(now - firstTime).count() /
                     static_cast<double>(event.step - *firstStep);
  } else {
    firstStep = event.step;
    firstTime = now;
  }
  // A line that fills the last column wraps on some terminals.
  bar = printBar(event, lastStep, secondsPerStep, getColumns() - 1);
  if (event.step == firstStep || event.step == lastStep || now - drawTime >= redrawInterval) {
    print(std::string(clearLine) + bar);
    drawTime = now;
  }
}

void Reporter::report(const Event &event) {
  bool isStep = event.kind == "step";
  bool getsLine = !isStep || event.step % logEvery == 0 || event.step == lastStep;
  if (getsLine && log.get() >= 0 && !writeAll(log.get(), printJson(event) + "\n"))
    failure = describeFailure("'" + logPath + "'");
  if (format == Format::Bar && isStep)
    updateBar(event);
  else if (format == Format::Bar)
    print(std::string(clearLine) + printText(event) + "\n" + bar);
  else if (getsLine)
    print((format == Format::Json ? printJson(event) : printText(event)) + "\n");
}

} // namespace autopar::run
