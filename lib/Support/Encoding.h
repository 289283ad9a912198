#ifndef AUTOPAR_LIB_SUPPORT_ENCODING_H
#define AUTOPAR_LIB_SUPPORT_ENCODING_H

#include <string>
#include <string_view>

namespace autopar {

/// A text file as UTF-8, with no byte-order mark and no lone carriage return. It is in UTF-8, or in
/// what its mark says. Throws Error, also if it is binary.
std::string decodeText(std::string_view bytes);

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_ENCODING_H
