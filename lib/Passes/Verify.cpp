#include "autopar/Passes/Passes.h"
#include "autopar/Support/Text.h"
#include "mlir/IR/Verifier.h"

#include <unordered_set>

namespace autopar {

#define GEN_PASS_DEF_VERIFYPASS
#include "autopar/Passes/Passes.h.inc"

namespace {
/// MLIR's verifier, but for each distinct op once: a model's layers repeat their ops, and checking
/// a sharding rule is slow.
class OpVerifier {
public:
  LogicalResult verify(Block &block) {
    for (Operation &op : block) {
      for (Value operand : op.getOperands())
        if (!isAvailable(operand, &op))
          return op.emitOpError("uses a value before it is computed");
      if (failed(verify(&op)))
        return failure();
    }
    return success();
  }

private:
  static bool isAvailable(Value value, Operation *user) {
    Operation *ancestor = value.getParentBlock()->findAncestorOpInBlock(*user);
    return ancestor && (!value.getDefiningOp() || value.getDefiningOp()->isBeforeInBlock(ancestor));
  }

  LogicalResult verify(Operation *op) {
    // What is valid depends on the ranks and micro-batches that run it.
    if (isa<dist::ProgramOp, dist::RepeatOp>(op))
      seen.clear();
    if (op->getNumRegions() == 0 && !seen.insert(getFingerprint(op)).second)
      return success();
    if (failed(mlir::verify(op, /*verifyRecursively=*/false)))
      return failure();
    for (Region &region : op->getRegions())
      if (!region.empty() && failed(verify(region.front())))
        return failure();
    return success();
  }

  static size_t getFingerprint(Operation *op) {
    llvm::hash_code hash = llvm::hash_combine(op->getName(), op->hashProperties(),
                                              llvm::hash_combine_range(op->getOperandTypes()),
                                              llvm::hash_combine_range(op->getResultTypes()));
    for (NamedAttribute attribute : op->getRawDictionaryAttrs())
      if (attribute.getName() != ap::originName)
        hash = llvm::hash_combine(hash, attribute);
    return hash;
  }

  std::unordered_set<size_t> seen;
};

LogicalResult requireEach(ModuleOp module, function_ref<bool(Operation *)> holds, StringRef fault) {
  WalkResult result = module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!holds(op))
      return WalkResult(op->emitOpError(fault));
    return op->hasTrait<KernelRegion>() || isa<ap::OptimizerOp>(op) ? WalkResult::skip()
                                                                    : WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult requirePropagated(ModuleOp module) {
  auto hasLayouts = [](Operation *op) {
    return !isa<ShardableOp>(op) || op->hasAttr(dist::shardingName) ||
           (op->getNumResults() == 1 && ap::isFree(op->getResult(0)));
  };
  return failure(failed(requireLayouts(module)) ||
                 failed(requireEach(module, hasLayouts, "has no layouts")));
}

LogicalResult requireAllocated(ModuleOp module) {
  auto isAsynchronous = [](Operation *op) {
    return !isa<dist::RedistributionOp>(op) || isa<exec::StartOp>(op->getParentOp());
  };
  auto hasBuffers = [](Operation *op) {
    return !exec::needsBuffers(op) || isa<dist::RedistributionOp>(op) ||
           llvm::all_of(op->getResults(), [&](OpResult result) {
             exec::BufferAttr buffer = exec::getBuffer(op, result.getResultNumber());
             return buffer && buffer.getBytes() == bytesOf(result);
           });
  };
  return failure(failed(requireEach(module, isAsynchronous, "is in no exec.start")) ||
                 failed(requireEach(module, hasBuffers, "has no buffer of its result's size")));
}

struct VerifyPass : impl::VerifyPassBase<VerifyPass> {
  using VerifyPassBase::VerifyPassBase;

  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    std::string phase =
        checkWord("phase", after, {"frontend", "propagation", "training", "spmd", "exec"});
    markAllAnalysesPreserved();
    if (failed(ap::verifyOrigins(module)) || failed(OpVerifier().verify(*module.getBody())))
      return failure();
    if (phase == "frontend")
      return requirePrimitives(module);
    if (phase == "exec")
      return requireAllocated(module);
    if (phase == "spmd")
      return failure(failed(requireResharded(module)) || failed(requireOutlined(module)) ||
                     failed(requireScheduled(module)));
    if (failed(requirePropagated(module)))
      return failure();
    return phase == "propagation" ? success()
                                  : requireEach(module, std::not_fn(llvm::IsaPred<ap::GradientOp>),
                                                "has no update; run --ap-optimizer first");
  }
};
} // namespace

} // namespace autopar
