#ifndef AUTOPAR_TOOLS_RUN_JSON_H
#define AUTOPAR_TOOLS_RUN_JSON_H

#include <string>
#include <string_view>

namespace autopar::run {

/// The text as a JSON string. Bytes that are not UTF-8 are replaced.
std::string quoteJson(std::string_view text);
/// The shortest form that reads back. JSON has no number for "nan", "inf" and "-inf", so they
/// become strings.
std::string printJson(double value);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_JSON_H
