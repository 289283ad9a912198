#ifndef AUTOPAR_CORE_FILE_H
#define AUTOPAR_CORE_FILE_H

#include "autopar/Support/Limits.h"

#include <functional>
#include <string>
#include <string_view>

namespace autopar {

/// Throws Error, naming the path and the system's reason, or the limit that the file exceeds.
std::string readFile(const std::string &path, int64_t maxBytes = maxFileBytes);
/// Replaces the file atomically, so that a failure leaves the old one intact, and keeps its
/// permissions. Removes the drafts that killed writers left in the folder. Throws Error.
void writeFile(const std::string &path, std::string_view bytes);

using Append = std::function<void(std::string_view)>;
/// Like writeFile, with the bytes that `produce` appends.
void streamFile(const std::string &path, const std::function<void(const Append &)> &produce);

} // namespace autopar

#endif // AUTOPAR_CORE_FILE_H
