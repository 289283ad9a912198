#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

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

std::optional<int64_t> getNumber(Operation *op, StringRef name) {
  auto number = op->getAttrOfType<IntegerAttr>(name);
  return number ? std::optional(number.getInt()) : std::nullopt;
}

void setNumber(Operation *op, StringRef name, int64_t number) {
  op->setAttr(name, Builder(op->getContext()).getI64IntegerAttr(number));
}

RankedTensorType getLocalType(Type element, const Layout &layout, const Mesh &mesh, int rank) {
  return RankedTensorType::get(
      layout.isOnStage(mesh.getStage(rank)) ? getLocalShape(layout, mesh, rank) : Shape{0},
      element);
}

Axes getAxes(const Mesh &mesh, std::initializer_list<AxisRole> roles) {
  Axes axes;
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    if (llvm::is_contained(roles, mesh.getRole(index)) && mesh.getAxis(index).size > 1)
      axes.push_back(mesh.getAxis(index));
  return axes;
}

bool uses(const Layout &layout, const Axes &axes) {
  return overlap(layout.partial, axes) || overlap(layout.getSplitAxes(), axes);
}

std::string printDimAxes(ArrayRef<Axes> dims, const Mesh &mesh) {
  auto printDim = [&](const Axes &axes) {
    auto names = llvm::map_range(axes, [&](const Axis &axis) { return mesh.str(axis); });
    return axes.empty() ? "_" : llvm::join(names, "+");
  };
  return llvm::join(llvm::map_range(dims, printDim), ",");
}

void setDimAxes(ap::GlobalOp global, ArrayRef<Axes> dims, const Mesh &mesh) {
  global->setAttr(axesName, StringAttr::get(global.getContext(), printDimAxes(dims, mesh)));
}

std::optional<int64_t> getInputDim(AxisRole role) {
  if (role == AxisRole::Data || role == AxisRole::Sharding || role == AxisRole::Expert)
    return 0;
  return role == AxisRole::Context ? std::optional(1) : std::nullopt;
}

static const Mesh &findMesh(Operation *op) {
  static const Mesh oneRank;
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  auto mesh = getTyped<MeshAttr>(module ? module->getAttr(meshName) : nullptr);
  return mesh ? *mesh : oneRank;
}

Target getTarget(Operation *op) {
  const proto::Strategy &strategy = getStrategy(op->getParentOfType<ModuleOp>());
  auto program = isa<ProgramOp>(op) ? cast<ProgramOp>(op) : op->getParentOfType<ProgramOp>();
  if (!program)
    return Target(strategy);
  return {strategy, isOnGpu(strategy, findMesh(op), static_cast<int>(program.getRanks().front()))};
}

Layouts::Layouts(Operation *op) : context(op->getContext()), mesh(findMesh(op)) {}

const Layout &Layouts::resolve(Attribute attribute) {
  std::unique_ptr<Layout> &layout = resolved[attribute];
  if (!layout) {
    auto named = getTyped<LayoutAttr>(attribute);
    if (!named)
      throw Error("needs a string or a #dist.layout for a layout");
    layout = std::make_unique<Layout>(named->resolve(mesh, named.getText()));
  }
  return *layout;
}

LayoutAttr Layouts::getAttr(const Layout &layout) {
  LayoutAttr &attribute = attributes[layout];
  if (!attribute)
    attribute = parseAttr<LayoutAttr>(context, layout.str(mesh));
  return attribute;
}

const Layout *Layouts::get(ap::GlobalOp global) {
  Attribute attribute = global->getAttr(layoutName);
  return attribute ? &resolve(attribute) : nullptr;
}

const Layout *Layouts::get(ap::GlobalOp global, StringRef name) {
  Attribute attribute = global->getAttr(name);
  return attribute ? &resolve(attribute) : get(global);
}

void Layouts::set(ap::GlobalOp global, const Layout &layout, StringRef name) {
  global->setAttr(name, getAttr(layout));
}

static ShardingAttr getShardingAttr(Operation *op) {
  if (auto step = dyn_cast_if_present<RedistributionOp>(op))
    return step.getSharding();
  if (auto reinterpretation = dyn_cast_if_present<ReinterpretOp>(op))
    return reinterpretation.getSharding();
  return op ? op->getAttrOfType<ShardingAttr>(shardingName) : nullptr;
}

std::optional<Sharding> Layouts::getSharding(Operation *op) {
  ShardingAttr attribute = getShardingAttr(op);
  if (!attribute)
    return std::nullopt;
  Sharding sharding;
  for (ArrayRef<LayoutAttr> side : {attribute.getOperands(), attribute.getResults()})
    for (LayoutAttr layout : side)
      sharding.push_back(resolve(layout));
  return sharding;
}

ShardingAttr Layouts::getAttr(ArrayRef<Layout> operands, ArrayRef<Layout> results) {
  auto getAll = [&](ArrayRef<Layout> layouts) {
    return llvm::map_to_vector(layouts, [&](const Layout &layout) { return getAttr(layout); });
  };
  return ShardingAttr::get(context, getAll(operands), getAll(results));
}

void Layouts::setSharding(Operation *op, const Sharding &sharding) {
  ArrayRef<Layout> all(sharding);
  op->setAttr(isa<RedistributionOp, ReinterpretOp>(op) ? "sharding" : shardingName,
              getAttr(all.take_front(op->getNumOperands()), all.drop_front(op->getNumOperands())));
}

const Layout *Layouts::getGiven(Value value) {
  value = getSource(value);
  ShardingAttr attribute = getShardingAttr(value.getDefiningOp());
  return attribute ? &resolve(attribute.getResults()[cast<OpResult>(value).getResultNumber()])
                   : nullptr;
}

const Layout *Layouts::getTaken(OpOperand &operand) {
  ShardingAttr attribute = getShardingAttr(operand.getOwner());
  return attribute ? &resolve(attribute.getOperands()[operand.getOperandNumber()]) : nullptr;
}

Step Layouts::getStep(RedistributionOp op) {
  return {op.getStepKind(), *getTaken(op->getOpOperand(0)), *getGiven(op->getResult(0))};
}

Axes Layouts::getAxes(RedistributionOp op) {
  return getStepAxes(getStep(op), mesh).value_or(Axes());
}

bool Layouts::isAccumulation(Operation *op) {
  return isa<AllReduceOp>(op) && overlap(getAxes(cast<RedistributionOp>(op)), getTimeAxes(mesh));
}

Tensor Layouts::constrain(const Tensor &x, const Layout &layout, bool keepsPartial) {
  return x.make<ConstrainOp>(Value(x), getAttr(layout),
                             keepsPartial ? UnitAttr::get(context) : nullptr);
}

Tensor Layouts::reinterpret(const Tensor &x, const Layout &source, const Layout &target) {
  return x.make<ReinterpretOp>(x.type().clone(target.getShape()), Value(x),
                               getAttr(source.canonical(), target.canonical()));
}

} // namespace autopar::dist
