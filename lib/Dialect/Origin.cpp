#include "autopar/Dialect/Ops.h"

#include "llvm/Support/JSON.h"

namespace autopar {

using ap::OriginAttr;

OriginAttr getOrigin(Operation *op) {
  return dyn_cast_if_present<OriginAttr>(op->getDiscardableAttr(ap::originName));
}

void setSite(Operation *op, const Site &site) {
  op->setLoc(site.location);
  if (site.origin)
    op->setDiscardableAttr(ap::originName, site.origin);
}

void inheritOrigin(Operation *op, OriginAttr origin) {
  Operation *parent = op->getParentOp();
  if (origin && parent && !parent->hasTrait<KernelRegion>() &&
      !op->hasTrait<OpTrait::IsTerminator>() && !getOrigin(op))
    op->setDiscardableAttr(ap::originName, origin);
}

void TensorBuilder::OriginCopier::notifyOperationInserted(Operation *op, InsertPoint previous) {
  inheritOrigin(op, origin);
  if (next)
    next->notifyOperationInserted(op, previous);
}

static Site change(const Site &site, Phase phase, std::optional<int> chunk) {
  OriginAttr old = site.origin;
  return {site.location, old ? OriginAttr::get(old.getContext(), phase, old.getModule(),
                                               old.getBlock(), chunk, old.getCheckpoint())
                             : nullptr};
}

Site inPhase(const Site &site, Phase phase) { return change(site, phase, getChunk(site)); }

Phase getPhase(const Site &site) { return site.origin ? site.origin.getPhase() : Phase::Forward; }

Site inChunk(const Site &site, int chunk) { return change(site, getPhase(site), chunk); }

std::optional<int> getChunk(const Site &site) {
  return site.origin ? site.origin.getChunk() : std::nullopt;
}

StringRef getModulePath(const Site &site) {
  if (site.origin)
    return site.origin.getModule() ? site.origin.getModule().getValue() : "";
  auto name = site.location->findInstanceOf<NameLoc>();
  return name ? name.getName().getValue() : "";
}

SmallVector<StringRef> getEnclosingModules(const Site &site) {
  SmallVector<StringRef> modules;
  StringRef path = getModulePath(site);
  for (size_t end = 1; end <= path.size(); ++end)
    if (end == path.size() || path[end] == '.')
      modules.push_back(path.take_front(end));
  return modules;
}

StringRef getBlock(const Site &site) {
  return site.origin && site.origin.getBlock() ? site.origin.getBlock().getValue() : "";
}

StringRef getBlockOrModule(const Site &site) {
  return getBlock(site).empty() ? getModulePath(site) : getBlock(site);
}

std::string getModuleKind(StringRef path) {
  auto components = llvm::map_range(llvm::split(path, '.'), [](StringRef component) {
    return !component.empty() && llvm::all_of(component, llvm::isDigit) ? "*" : component;
  });
  return llvm::join(components, ".");
}

std::string getSourceLine(Location location) {
  auto line = location->findInstanceOf<FileLineColLoc>();
  return line ? (line.getFilename().getValue() + ":" + Twine(line.getLine())).str() : "";
}

std::string describe(const Site &site) {
  std::string line = getSourceLine(site.location);
  StringRef module = getModulePath(site);
  return toUtf8(module.empty() ? line
                               : (line + (line.empty() ? "'" : " in '") + module + "'").str());
}

bool isUtf8(StringRef text) { return llvm::json::isUTF8(text); }

std::string toUtf8(StringRef text) { return isUtf8(text) ? text.str() : llvm::json::fixUTF8(text); }

} // namespace autopar
