#ifndef AUTOPAR_EXECUTABLE_REPORT_H
#define AUTOPAR_EXECUTABLE_REPORT_H

#include "autopar/executable.pb.h"

#include <nlohmann/json_fwd.hpp>

namespace autopar {

/// The report as users get it, with the strategy under the key "strategy".
nlohmann::json describeReport(const proto::Executable &executable);
/// The same as one line of text.
std::string printReport(const proto::Executable &executable);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_REPORT_H
