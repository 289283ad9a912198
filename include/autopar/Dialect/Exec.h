#ifndef AUTOPAR_DIALECT_EXEC_H
#define AUTOPAR_DIALECT_EXEC_H

#include "autopar/Dialect/Dist.h"
#include "autopar/Dialect/Matrices.h"

#include "autopar/Dialect/ExecDialect.h.inc"
#include "autopar/Dialect/ExecEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/ExecAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "autopar/Dialect/ExecTypes.h.inc"
#define GET_OP_CLASSES
#include "autopar/Dialect/Exec.h.inc"

namespace autopar::exec {

constexpr llvm::StringLiteral buffersName = "exec.buffers";
constexpr llvm::StringLiteral framesName = "exec.frames";
constexpr llvm::StringLiteral fallbackName = "exec.fallback";
constexpr llvm::StringLiteral fusedName = "exec.fused";
constexpr llvm::StringLiteral reasonName = "exec.reason";
constexpr llvm::StringLiteral scratchName = "exec.scratch_bytes";
constexpr llvm::StringLiteral activationsName = "exec.activation_bytes";
constexpr llvm::StringLiteral usageName = "exec.usage";

/// The scratch bytes in use at one time, by what they hold. `exec.usage` lists these.
enum class Use : uint8_t { Forward, Backward, Update, WeightCopies };
using Usage = std::array<int64_t, 4>;

/// Every buffer starts on a cache line, which also suits the widest vectors.
inline int64_t alignBytes(int64_t bytes) { return static_cast<int64_t>(llvm::alignTo(bytes, 64)); }

/// Whether the op's results need memory of their own in an arena.
bool needsBuffers(Operation *op);
/// The buffer of a global, or of one of the op's results. Null if it has none.
BufferAttr getBuffer(Operation *op, unsigned result = 0);

} // namespace autopar::exec

#endif // AUTOPAR_DIALECT_EXEC_H
