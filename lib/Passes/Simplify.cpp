#include "autopar/Passes/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace autopar {

#define GEN_PASS_DEF_CSEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {
using Equivalence = OperationEquivalence;

/// Ops are equal if they differ at most in their locations and origins.
struct EqualOps : DenseMapInfo<Operation *> {
  static Equivalence::Flags getFlags() {
    return Equivalence::IgnoreLocations | Equivalence::IgnoreDiscardableAttrs;
  }

  static unsigned getHashValue(Operation *op) {
    return Equivalence::computeHash(op, Equivalence::directHashValue, Equivalence::ignoreHashValue,
                                    getFlags());
  }

  static bool isEqual(Operation *a, Operation *b) {
    auto isMarker = [](Operation *op) { return op == getEmptyKey() || op == getTombstoneKey(); };
    if (a == b || isMarker(a) || isMarker(b))
      return a == b;
    auto getOthers = [](Operation *op) {
      return llvm::make_filter_range(op->getRawDictionaryAttrs(), [](NamedAttribute attribute) {
        return attribute.getName() != ap::originName;
      });
    };
    return Equivalence::isEquivalentTo(a, b, getFlags()) && llvm::equal(getOthers(a), getOthers(b));
  }
};

/// Gives what a pattern builds the origin of the op that it rewrites.
struct PatternOrigins : RewriterBase::Listener {
  void notifyPatternBegin(const Pattern &, Operation *op) override { origin = getOrigin(op); }
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    inheritOrigin(op, origin);
  }

  ap::OriginAttr origin;
};

struct Cse : impl::CsePassBase<Cse> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    mergeEqualOps(module);
    return success();
  }
};
} // namespace

void mergeEqualOps(Operation *root) {
  root->walk([](Block *block) {
    DenseSet<Operation *, EqualOps> known;
    for (Operation &op : llvm::make_early_inc_range(*block)) {
      if (op.getNumResults() == 0 || !isMemoryEffectFree(&op))
        continue;
      if (op.use_empty()) {
        op.erase();
      } else if (auto [first, isNew] = known.insert(&op); !isNew) {
        op.replaceAllUsesWith(*first);
        op.erase();
      }
    }
  });
}

void simplify(Operation *root) {
  MLIRContext *context = root->getContext();
  RewritePatternSet patterns(context);
  for (RegisteredOperationName name :
       context->getRegisteredOperationsByDialect(ap::ApDialect::getDialectNamespace()))
    name.getCanonicalizationPatterns(patterns, context);
  PatternOrigins origins;
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  // A program is as correct before it converges as after.
  (void)applyPatternsGreedily(root, std::move(patterns), config.setListener(&origins));
  // Folding shares a constant among all its users, so it belongs to none.
  root->walk([&](ap::ConstantOp constant) {
    constant->removeDiscardableAttr(ap::originName);
    inheritOrigin(constant, getOrigin(root));
  });
  mergeEqualOps(root);
}

} // namespace autopar
