#include "autopar/Executable/Report.h"

#include "Strategy/Json.h"

namespace autopar {

nlohmann::json describeReport(const proto::Executable &executable) {
  nlohmann::json report = toJson(executable.report(), /*keepsEmptyLists=*/true);
  if (executable.report().sensitive_to().empty())
    report.erase("sensitive_to");
  report["strategy"] = toJson(executable.strategy());
  return report;
}

std::string printReport(const proto::Executable &executable) {
  return dumpJson(describeReport(executable));
}

} // namespace autopar
