#ifndef AUTOPAR_TOOLS_RUN_JSON_H
#define AUTOPAR_TOOLS_RUN_JSON_H

#include <optional>
#include <string>
#include <string_view>

namespace autopar::run {

/// The text as a JSON string. Bytes that are not UTF-8 are replaced.
std::string quoteJson(std::string_view text);
/// The shortest form that reads back. JSON has no number for "nan", "inf" and "-inf", so they
/// become strings.
std::string printJson(double value);

// The value at a JSON pointer such as "/step"; none if the text is not JSON, or the value
// is absent or of another type.

std::optional<std::string> findJsonString(std::string_view text, const std::string &pointer);
/// The count must be from 0 to 2^62.
std::optional<int64_t> findJsonCount(std::string_view text, const std::string &pointer);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_JSON_H
