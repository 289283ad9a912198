#include "autopar/Dialect/Dist.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

template <typename T>
struct mlir::FieldParser<autopar::dist::Parsed<T>> {
  static FailureOr<autopar::dist::Parsed<T>> parse(AsmParser &parser) {
    SMLoc location = parser.getCurrentLocation();
    std::string text;
    if (parser.parseString(&text))
      return failure();
    try {
      return autopar::dist::Parsed<T>::parse(text);
    } catch (const autopar::Error &error) {
      return parser.emitError(location, error.what());
    }
  }
};

namespace autopar::dist {
template <typename T>
static AsmPrinter &operator<<(AsmPrinter &printer, const Parsed<T> &parsed) {
  printer.printString(parsed.text);
  return printer;
}
} // namespace autopar::dist

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/DistAttrs.cpp.inc"

namespace autopar::dist {

void DistDialect::addDistAttributes() {
  addAttributes<LayoutAttr, MeshAttr, ScheduleAttr, ShardingAttr, StrategyAttr>();
}

template <>
Parsed<Mesh> Parsed<Mesh>::parse(std::string_view text) {
  return {std::string(text), Mesh::parse(text)};
}

template <>
Parsed<NamedLayout> Parsed<NamedLayout>::parse(std::string_view text) {
  return {std::string(text), NamedLayout::parse(text)};
}

template <>
Parsed<proto::Strategy> Parsed<proto::Strategy>::parse(std::string_view text) {
  return {std::string(text), parseStrategy(text, strategyName)};
}

template <>
Parsed<std::vector<Action>> Parsed<std::vector<Action>>::parse(std::string_view text) {
  return {std::string(text), parseActions(text)};
}

const proto::Strategy &getStrategy(ModuleOp module) {
  auto own = getTyped<StrategyAttr>(module->getAttr(strategyName));
  return *(own ? own : parseAttr<StrategyAttr>(module.getContext(), "{}"));
}

void setStrategy(ModuleOp module, const proto::Strategy &strategy) {
  module->setAttr(strategyName,
                  parseAttr<StrategyAttr>(module.getContext(), printStrategy(strategy)));
}

void setMesh(ModuleOp module, const Mesh &mesh) {
  module->setAttr(meshName, MeshAttr::get(module.getContext(), {mesh.strWithShares(), mesh}));
}

ParseResult parseLayout(AsmParser &parser, Attribute &layout) {
  FailureOr<Parsed<NamedLayout>> parsed = FieldParser<Parsed<NamedLayout>>::parse(parser);
  if (succeeded(parsed))
    layout = LayoutAttr::get(parser.getContext(), *parsed);
  return failure(failed(parsed));
}

void printLayout(AsmPrinter &printer, Operation *, Attribute layout) {
  auto typed = dyn_cast<LayoutAttr>(layout);
  printer.printString(typed ? typed.getText() : cast<StringAttr>(layout).getValue());
}

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  std::array<SmallVector<LayoutAttr>, 2> sides;
  auto parseSide = [&](int side) {
    return parser.parseCommaSeparatedList([&] {
      Attribute layout;
      ParseResult result = parseLayout(parser, layout);
      sides[side].push_back(cast_if_present<LayoutAttr>(layout));
      return result;
    });
  };
  if (parser.parseLess())
    return nullptr;
  if (failed(parser.parseOptionalGreater())) {
    bool hasOperands = failed(parser.parseOptionalArrow());
    if ((hasOperands && parseSide(0)) ||
        ((!hasOperands || succeeded(parser.parseOptionalArrow())) && parseSide(1)) ||
        parser.parseGreater())
      return nullptr;
  }
  return get(parser.getContext(), sides[0], sides[1]);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  auto printOne = [&](LayoutAttr layout) { printer.printString(layout.getText()); };
  printer << '<';
  llvm::interleaveComma(getOperands(), printer, printOne);
  if (!getResults().empty())
    printer << (getOperands().empty() ? "-> " : " -> ");
  llvm::interleaveComma(getResults(), printer, printOne);
  printer << '>';
}

} // namespace autopar::dist
