// Turns what a serial program says in locations and strings into typed attributes.

#include "autopar/Analysis/Blocks.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_STRIPORIGINSPASS
#include "autopar/Passes/Passes.h.inc"

template <typename Attr>
static void parseString(Operation *op, StringRef name) {
  if (auto text = op->getAttrOfType<StringAttr>(name))
    op->setAttr(name, dist::getTyped<Attr>(text));
}

void readProgram(ModuleOp module) {
  parseString<dist::StrategyAttr>(module, dist::strategyName);
  if (getOrigin(module))
    return;
  parseString<dist::MeshAttr>(module, dist::meshName);
  MLIRContext *context = module.getContext();
  auto toAttr = [&](StringRef text) {
    return text.empty() ? nullptr : StringAttr::get(context, text);
  };
  DenseSet<StringRef> blocks = findBlocks(module);
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (StringRef name : {dist::layoutName, dist::gradientLayoutName, dist::updateLayoutName})
      parseString<dist::LayoutAttr>(op, name);
    std::optional<int64_t> checkpoint;
    if (auto region = dyn_cast_if_present<IntegerAttr>(op->removeAttr(ap::recomputeName)))
      checkpoint = static_cast<int64_t>(region.getValue().getLimitedValue(INT64_MAX));
    auto modules = getEnclosingModules(op);
    auto *block = llvm::find_if(modules, [&](StringRef path) { return blocks.contains(path); });
    inheritOrigin(op, ap::OriginAttr::get(context, Phase::Forward, toAttr(getModulePath(op)),
                                          toAttr(block == modules.end() ? "" : *block),
                                          std::nullopt, checkpoint));
  });
  module->setAttr(ap::originName, ap::OriginAttr::get(context, Phase::Forward, nullptr, nullptr,
                                                      std::nullopt, std::nullopt));
}

namespace {
struct StripOrigins : impl::StripOriginsPassBase<StripOrigins> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) { op->removeDiscardableAttr(ap::originName); });
  }
};
} // namespace

} // namespace autopar
