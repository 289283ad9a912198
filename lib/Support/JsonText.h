#ifndef AUTOPAR_LIB_SUPPORT_JSONTEXT_H
#define AUTOPAR_LIB_SUPPORT_JSONTEXT_H

#include <nlohmann/json.hpp>

namespace autopar {

/// Parses a JSON file in any encoding that decodeText reads. Throws Error, also if a key appears
/// twice or it is nested more deeply than `maxJsonDepth`.
nlohmann::json parseJson(std::string_view bytes);

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_JSONTEXT_H
