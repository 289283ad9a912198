#include "autopar/Dialect/Location.h"

#include "llvm/Support/JSON.h"

namespace autopar {

StringRef getName(Phase phase) {
  static constexpr std::array names{"forward", "backward", "update"};
  return names[static_cast<size_t>(phase)];
}

Location inPhase(Location location, Phase phase) {
  MLIRContext *context = location.getContext();
  return FusedLoc::get(context, ArrayRef(location), StringAttr::get(context, getName(phase)));
}

Phase getPhase(Location location) {
  if (auto fused = dyn_cast<FusedLoc>(location))
    if (auto name = dyn_cast_if_present<StringAttr>(fused.getMetadata()))
      for (Phase phase : {Phase::Backward, Phase::Update})
        if (name == getName(phase))
          return phase;
  return Phase::Forward;
}

Location inChunk(Location location, int chunk) {
  MLIRContext *context = location.getContext();
  return FusedLoc::get(context, ArrayRef(location),
                       IntegerAttr::get(IntegerType::get(context, 64), chunk));
}

std::optional<int> getChunk(Location location) {
  for (auto fused = dyn_cast<FusedLoc>(location); fused && fused.getLocations().size() == 1;
       fused = dyn_cast<FusedLoc>(fused.getLocations().front()))
    if (auto number = dyn_cast_if_present<IntegerAttr>(fused.getMetadata()))
      return static_cast<int>(number.getValue().getLimitedValue(INT_MAX));
  return std::nullopt;
}

Location inRecomputedRegion(Location location, int64_t region) {
  MLIRContext *context = location.getContext();
  return FusedLoc::get(context, ArrayRef(location), DenseI64ArrayAttr::get(context, region));
}

std::optional<int64_t> getRecomputedRegion(Location location) {
  for (auto fused = dyn_cast<FusedLoc>(location); fused && fused.getLocations().size() == 1;
       fused = dyn_cast<FusedLoc>(fused.getLocations().front()))
    if (auto number = dyn_cast_if_present<DenseI64ArrayAttr>(fused.getMetadata());
        number && number.size() == 1)
      return number[0];
  return std::nullopt;
}

StringRef getModulePath(Location location) {
  auto name = location->findInstanceOf<NameLoc>();
  return name ? name.getName().getValue() : "";
}

static bool isNumber(StringRef component) {
  return !component.empty() && llvm::all_of(component, llvm::isDigit);
}

SmallVector<StringRef> getEnclosingModules(Location location) {
  SmallVector<StringRef> modules;
  StringRef path = getModulePath(location);
  for (size_t end = 1; end <= path.size(); ++end)
    if (end == path.size() || path[end] == '.')
      modules.push_back(path.take_front(end));
  return modules;
}

bool isNumbered(StringRef module) { return isNumber(module.substr(module.rfind('.') + 1)); }

StringRef getBlockPath(Location location) {
  for (StringRef module : getEnclosingModules(location))
    if (isNumbered(module))
      return module;
  return getModulePath(location);
}

std::string getModuleKind(StringRef path) {
  auto components = llvm::map_range(llvm::split(path, '.'), [](StringRef component) {
    return isNumber(component) ? StringRef("*") : component;
  });
  return llvm::join(components, ".");
}

std::string getSourceLine(Location location) {
  auto line = location->findInstanceOf<FileLineColLoc>();
  return line ? (line.getFilename().getValue() + ":" + Twine(line.getLine())).str() : "";
}

std::string describe(Location location) {
  std::string line = getSourceLine(location);
  StringRef module = getModulePath(location);
  std::string text =
      module.empty() ? line : (line + (line.empty() ? "'" : " in '") + module + "'").str();
  // A file's name may be any bytes, but an executable's strings must be UTF-8.
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

} // namespace autopar
