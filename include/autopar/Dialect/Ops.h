#ifndef AUTOPAR_DIALECT_OPS_H
#define AUTOPAR_DIALECT_OPS_H

#include "autopar/Dialect/Interfaces.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "autopar/Dialect/ApDialect.h.inc"

#define GET_OP_CLASSES
#include "autopar/Dialect/Ap.h.inc"

namespace autopar::ap {

constexpr llvm::StringLiteral trainEntry = "train";
constexpr llvm::StringLiteral evaluateEntry = "evaluate";
constexpr llvm::StringLiteral checkEntry = "check";
constexpr llvm::StringLiteral updateEntry = "update";

/// The attributes that any op of a serial program may have.
constexpr llvm::StringLiteral keepF32Name = "ap.keep_f32";
constexpr llvm::StringLiteral recomputeName = "ap.recompute";
/// On the module: the names of inputs that the program lacks, and that would change its result.
constexpr llvm::StringLiteral sensitiveName = "ap.sensitive_to";

/// Adds an empty entry after the others.
EntryOp addEntry(Operation *program, StringRef name);
/// The entry of that name in a module or a rank's program, or null.
EntryOp findEntry(Operation *program, StringRef name);

/// The entry that a step starts with: @train, or else @evaluate. May be null.
inline EntryOp findStep(Operation *program) {
  EntryOp train = findEntry(program, trainEntry);
  return train ? train : findEntry(program, evaluateEntry);
}

/// The program's own optimizer, or null.
inline OptimizerOp findOptimizer(ModuleOp program) {
  auto optimizers = program.getOps<OptimizerOp>();
  return optimizers.empty() ? nullptr : *optimizers.begin();
}

/// Adds a global before the first entry. Its symbol is `name`, or a variant if that is taken.
GlobalOp addGlobal(SymbolTable &symbols, const Site &site, GlobalKind kind, StringRef name,
                   RankedTensorType type);
/// The global that a read, write or gradient names; null for any other op.
GlobalOp getAccessedGlobal(const SymbolTable &symbols, Operation *op);
Tensor read(TensorBuilder &builder, GlobalOp global);

/// An iota or a constant with equal elements: it can be made anew, at no cost, in any layout.
bool isFree(Value value);

/// Whether the op is one or more matmuls, as a convolution is and attention is not.
inline bool isMatmul(Operation *op) {
  auto library = dyn_cast<LibraryOp>(op);
  return library && library.getWork().batch > 0;
}

/// The op's FLOPs, or 0 if it multiplies no matrices.
inline double getFlops(Operation *op) {
  auto shardable = dyn_cast<ShardableOp>(op);
  return shardable ? shardable.getFlops() : 0;
}

/// If the op only repeats or reorders full dimensions, the result's dimension for each of the
/// operand's, with -1 for one of size 1 that is dropped or repeated.
std::optional<SmallVector<int64_t>> getDimMap(Operation *op);

/// Erases the ops of `block` that nothing needs.
void eraseDeadOps(Block &block);

/// The first op in its block that is or holds a user of `op`, or `limit` if that is earlier. Null
/// stands for the block's end.
Operation *findFirstUser(Operation *op, Operation *limit = nullptr);

/// `first`, and the ops after it up to and including `last` whose operands follow from it, in
/// order.
SetVector<Operation *> findDependents(Operation *first, Operation *last);

/// The rewrite of a pattern that replaces an op with one result by what `build` returns.
LogicalResult rebuild(Operation *op, PatternRewriter &rewriter,
                      function_ref<Tensor(TensorBuilder &)> build);

/// Fails unless every op that needs an origin has one.
LogicalResult verifyOrigins(ModuleOp module);

/// Verifier helpers.
LogicalResult verifyDim(Operation *op, int64_t dim, Value tensor);
LogicalResult verifyShape(Operation *op, StringRef what, Value tensor, ArrayRef<int64_t> expected);
/// `dims` must ascend, and the op's result must have the other dimensions of its first operand.
LogicalResult verifyReducedDims(Operation *op, ArrayRef<int64_t> dims);

} // namespace autopar::ap

#endif // AUTOPAR_DIALECT_OPS_H
