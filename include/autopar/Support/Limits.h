#ifndef AUTOPAR_SUPPORT_LIMITS_H
#define AUTOPAR_SUPPORT_LIMITS_H

#include <cstdint>
#include <string_view>

// What the readers refuse at once. docs/limits.md lists them.

namespace autopar {

/// Of a file that is read whole, such as a program or an executable.
inline constexpr int64_t maxFileBytes = int64_t{2} << 30;
/// Of a strategy or a cluster file, and of whatever comes from a device, which may never end.
inline constexpr int64_t maxSettingsBytes = int64_t{64} << 20;
inline constexpr int maxJsonDepth = 64;
inline constexpr int maxProgramDepth = 256;
inline constexpr int maxMeshAxes = 64;

/// Throws Error, naming `origin` and the line, if MLIR text nests more deeply than
/// `maxProgramDepth`. MLIR's parser and printer recurse without a limit. Bytecode passes.
void checkProgramDepth(std::string_view text, std::string_view origin);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_LIMITS_H
