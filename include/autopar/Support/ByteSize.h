#ifndef AUTOPAR_SUPPORT_BYTESIZE_H
#define AUTOPAR_SUPPORT_BYTESIZE_H

#include <cstdint>
#include <string>
#include <string_view>

namespace autopar {

/// Reads "4096", "1e9", "80GiB" or "1.5 GB", in any letter case. GB is 10^9 bytes, and GiB 2^30.
/// Throws Error, whose message starts with `subject`.
int64_t parseByteSize(std::string_view text, const std::string &subject);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_BYTESIZE_H
