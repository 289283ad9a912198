#include "autopar/Core/Error.h"
#include "autopar/Core/Text.h"
#include "autopar/Dialect/Dist.h"

namespace autopar::dist {

std::vector<Axes> parseDimAxes(StringRef text, const Mesh &mesh) {
  std::vector<Axes> dims;
  Axes used;
  for (std::string_view entry : split(text, ',')) {
    dims.emplace_back();
    if (entry == "_")
      continue;
    for (std::string_view name : split(entry, '+')) {
      Axis axis = mesh.parseAxis(name);
      if (overlap(used, {{axis}}))
        throw Error("'" + text.str() + "' uses the axis '" + std::string(name) + "' twice");
      used.push_back(axis);
      dims.back().push_back(axis);
    }
  }
  return dims;
}

std::optional<int64_t> getInputDim(AxisRole role) {
  if (role == AxisRole::Data || role == AxisRole::Sharding)
    return 0;
  return role == AxisRole::Context ? std::optional(1) : std::nullopt;
}

Layouts::Layouts(Operation *op) : context(op->getContext()) {
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  if (auto text = module ? module->getAttrOfType<StringAttr>(meshName) : nullptr)
    mesh = Mesh::parse(text.getValue());
}

const Layout &Layouts::parse(StringAttr text) {
  std::unique_ptr<Layout> &layout = parsed[text];
  if (!layout)
    layout = std::make_unique<Layout>(Layout::parse(text.getValue(), mesh));
  return *layout;
}

StringAttr Layouts::print(const Layout &layout) {
  StringAttr &text = printed[layout];
  if (!text)
    text = StringAttr::get(context, layout.str(mesh));
  return text;
}

const Layout *Layouts::get(ap::GlobalOp global) {
  auto text = global->getAttrOfType<StringAttr>(layoutName);
  return text ? &parse(text) : nullptr;
}

void Layouts::set(ap::GlobalOp global, const Layout &layout) {
  global->setAttr(layoutName, print(layout));
}

static ShardingAttr getShardingAttr(Operation *op) {
  if (auto step = dyn_cast_if_present<RedistributionOp>(op))
    return step.getSharding();
  return op ? op->getAttrOfType<ShardingAttr>(shardingName) : nullptr;
}

std::optional<Sharding> Layouts::getSharding(Operation *op) {
  ShardingAttr attribute = getShardingAttr(op);
  if (!attribute)
    return std::nullopt;
  Sharding sharding;
  for (ArrayRef<StringAttr> texts : {attribute.getOperands(), attribute.getResults()})
    for (StringAttr text : texts)
      sharding.push_back(parse(text));
  return sharding;
}

ShardingAttr Layouts::getAttr(ArrayRef<Layout> operands, ArrayRef<Layout> results) {
  auto printAll = [&](ArrayRef<Layout> layouts) {
    return llvm::map_to_vector(layouts, [&](const Layout &layout) { return print(layout); });
  };
  return ShardingAttr::get(context, printAll(operands), printAll(results));
}

void Layouts::setSharding(Operation *op, const Sharding &sharding) {
  ArrayRef<Layout> all(sharding);
  op->setAttr(shardingName,
              getAttr(all.take_front(op->getNumOperands()), all.drop_front(op->getNumOperands())));
}

const Layout *Layouts::getGiven(Value value) {
  ShardingAttr attribute = getShardingAttr(value.getDefiningOp());
  return attribute ? &parse(attribute.getResults()[cast<OpResult>(value).getResultNumber()])
                   : nullptr;
}

const Layout *Layouts::getTaken(OpOperand &operand) {
  ShardingAttr attribute = getShardingAttr(operand.getOwner());
  return attribute ? &parse(attribute.getOperands()[operand.getOperandNumber()]) : nullptr;
}

} // namespace autopar::dist
