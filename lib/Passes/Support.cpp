#include "autopar/Dialect/Location.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace autopar {

std::optional<proto::Strategy> getStrategy(ModuleOp module) {
  auto text = module->getAttrOfType<StringAttr>(dist::strategyName);
  try {
    return parseStrategy(text ? text.getValue() : "{}", dist::strategyName);
  } catch (const Error &error) {
    emitError(module.getLoc(), error.what());
    return std::nullopt;
  }
}

LogicalResult applyStrategy(ModuleOp module, function_ref<bool(const proto::Strategy &)> isWanted,
                            function_ref<LogicalResult(const proto::Strategy &)> apply) {
  std::optional<proto::Strategy> strategy = getStrategy(module);
  if (!strategy || !isWanted(*strategy))
    return success(strategy.has_value());
  try {
    return apply(*strategy);
  } catch (const Error &error) {
    return emitError(module.getLoc(), error.what());
  }
}

Tensor countRuns(TensorBuilder &builder, SymbolTable &symbols, StringRef name) {
  ap::GlobalOp counter = ap::addGlobal(symbols, builder.getLoc(), ap::GlobalKind::Counter, name,
                                       RankedTensorType::get({}, builder.getI64Type()));
  Tensor count = ap::read(builder, counter) + 1;
  ap::WriteOp::create(builder, counter.getSymName(), count);
  return count;
}

Tensor isMultiple(const Tensor &x, int64_t divisor) {
  Value y = x.filled(static_cast<double>(divisor));
  return x.make<ap::RemOp>(Value(x), y).is(Predicate::Eq, 0);
}

void simplify(Operation *root) {
  MLIRContext *context = root->getContext();
  RewritePatternSet patterns(context);
  for (RegisteredOperationName name :
       context->getRegisteredOperationsByDialect(ap::ApDialect::getDialectNamespace()))
    name.getCanonicalizationPatterns(patterns, context);
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  // A program is as correct before it converges as after.
  (void)applyPatternsGreedily(root, std::move(patterns), config);

  IRRewriter rewriter(context);
  DominanceInfo dominance(root);
  eliminateCommonSubExpressions(rewriter, dominance, root);
}

std::string suggestPattern(StringRef pattern, ArrayRef<std::string> names) {
  // A leading `*` stands for as many components as it must.
  if (!pattern.starts_with("*."))
    return suggest(pattern, names);
  auto shorten = [&](StringRef name) {
    StringRef rest = name;
    for (size_t dots = pattern.count('.'); dots > 0 && !rest.empty(); --dots)
      rest = rest.contains('.') ? rest.rsplit('.').first : "";
    return rest.empty() ? name.str() : ("*" + name.drop_front(rest.size())).str();
  };
  return suggest(pattern, llvm::map_to_vector(names, shorten));
}

} // namespace autopar
