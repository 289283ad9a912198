#ifndef AUTOPAR_SUPPORT_LIMITS_H
#define AUTOPAR_SUPPORT_LIMITS_H

#include <cstdint>
#include <string_view>

// The limits on inputs, which readers check before they parse. docs/limits.md lists them.

namespace autopar {

/// The largest file that is read into memory, such as a program or an executable.
inline constexpr int64_t maxFileBytes = int64_t{2} << 30;
/// The largest strategy or cluster file. It also bounds a character device, which may never end.
inline constexpr int64_t maxSettingsBytes = int64_t{64} << 20;
inline constexpr int maxJsonDepth = 64;
inline constexpr int maxProgramDepth = 256;
inline constexpr int maxMeshAxes = 64;

/// Throws Error, naming `origin` and the line, if MLIR text nests more deeply than
/// `maxProgramDepth`. MLIR's parser and printer recurse without a limit. Bytecode passes.
void checkProgramDepth(std::string_view text, std::string_view origin);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_LIMITS_H
