#ifndef AUTOPAR_LIB_SUPPORT_JSONTEXT_H
#define AUTOPAR_LIB_SUPPORT_JSONTEXT_H

#include <nlohmann/json.hpp>

namespace autopar {

/// Parses a JSON file in any encoding that decodeText reads. Throws Error, also if a key appears
/// twice or it is nested more deeply than `maxJsonDepth`.
nlohmann::json parseJson(std::string_view bytes);
/// Doubles that are whole print as integers, and bytes that are not UTF-8 are replaced. Without
/// `indent`, it is one line.
std::string dumpJson(nlohmann::json value, int indent = -1);

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_JSONTEXT_H
