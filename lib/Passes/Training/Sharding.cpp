#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/ShardingAxes.h"

namespace autopar {

#define GEN_PASS_DEF_SHARDINGPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The layout that ops compute in, for each parameter that is stored in shards.
using ComputeLayouts = llvm::StringMap<Layout>;

/// Gives the users of sharded parameters gathered copies. A *run* is a stretch of users that share
/// their copies; views and conversions of a parameter are rebuilt for each run, since one that the
/// backward pass shared with the forward pass would keep the copy alive.
class Gathers {
public:
  /// Without `prefetch`, the whole entry is one run.
  Gathers(dist::Layouts &layouts, const ComputeLayouts &compute, std::optional<int64_t> prefetch)
      : layouts(layouts), compute(compute), prefetch(prefetch) {}

  void run(ap::EntryOp entry) {
    DenseSet<Value> derived;
    std::pair<bool, StringRef> place;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*entry.getBody()))) {
      auto read = dyn_cast<ap::ReadOp>(op);
      if (read ? compute.contains(read.getGlobal())
               : relays(op) && derived.contains(op->getOperand(0))) {
        derived.insert(op->getResult(0));
        continue;
      }
      for (OpOperand &operand : op->getOpOperands()) {
        if (!derived.contains(operand.get()))
          continue;
        std::pair here{getPhase(op) == Phase::Forward, getBlockOrModule(op)};
        if (starts.empty() || (prefetch && here != place)) {
          starts.push_back(op);
          copies.clear();
          gathered.clear();
          place = here;
        }
        operand.set(rebuild(operand.get(), op));
      }
    }
    ap::eraseDeadOps(*entry.getBody());
  }

private:
  static bool relays(Operation *op) {
    return op->hasTrait<View>() || isa<ap::ConvertOp, dist::ConstrainOp>(op);
  }

  static Value withoutBarriers(Value value) {
    while (auto barrier = value.getDefiningOp<ap::AfterOp>())
      value = barrier.getInput();
    return value;
  }

  Value rebuild(Value original, Operation *user) {
    Value value = withoutBarriers(original);
    Operation *op = value.getDefiningOp();
    if (auto read = dyn_cast<ap::ReadOp>(op))
      return gather(read, elementOf(value), user);
    // A shard converts before it travels, if that makes it smaller.
    auto read = withoutBarriers(op->getOperand(0)).getDefiningOp<ap::ReadOp>();
    if (read && isa<ap::ConvertOp>(op) && bytesOf(value) < bytesOf(read))
      return gather(read, elementOf(value), user);
    if (!copies.contains(value)) {
      Value input = rebuild(op->getOperand(0), user);
      Operation *copy = OpBuilder(user).clone(*op);
      copy->setOperand(0, input);
      setSite(copy, user);
      copies[value] = copy->getResult(0);
    }
    return copies[value];
  }

  Value gather(ap::ReadOp read, Type element, Operation *user) {
    Value &copy = gathered[{read.getGlobal(), element}];
    if (!copy) {
      size_t ahead = std::min<size_t>(prefetch.value_or(0), starts.size() - 1);
      TensorBuilder builder(user, prefetch ? starts[starts.size() - 1 - ahead] : user);
      Tensor shard(builder, ap::ReadOp::create(builder, read.getType(), read.getGlobal()));
      if (prefetch)
        shard = shard.map<ap::AfterOp>();
      copy = layouts.constrain(shard.to(element), compute.at(read.getGlobal()));
    }
    return copy;
  }

  dist::Layouts &layouts;
  const ComputeLayouts &compute;
  std::optional<int64_t> prefetch;
  /// The first user of each run so far.
  SmallVector<Operation *> starts;
  DenseMap<Value, Value> copies;
  DenseMap<std::pair<StringRef, Type>, Value> gathered;
};

LogicalResult shard(ModuleOp module, const proto::Strategy &strategy) {
  if (failed(requireLayouts(module)))
    return failure();
  const proto::Sharding &options = strategy.sharding();
  dist::Layouts layouts(module);
  const Mesh &mesh = layouts.getMesh();
  std::optional<Axis> axis = findShardingAxis(mesh);
  if (!axis || axis->size % options.degree() != 0)
    return emitError(module.getLoc(), "sharding: the module's mesh is not the strategy's");
  Axes axes = getShardingAxes(mesh, options.degree());
  if (axes.empty()) {
    emitWarning(module.getLoc()) << "sharding has no effect: it is over 1 rank of the axis '"
                                 << mesh.str(*axis) << "'";
    return success();
  }

  DenseSet<StringRef> trained;
  module.walk([&](ap::GradientOp gradient) { trained.insert(gradient.getGlobal()); });
  bool hasMasters = strategy.amp().level() == "o2";
  ComputeLayouts compute;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    bool isTrained = trained.contains(global.getSymName());
    if (!global.isWeight())
      continue;
    Layout full = *layouts.get(global);
    Axes unused = axes;
    llvm::erase_if(unused, [&](const Axis &own) { return dist::uses(full, {own}); });
    Layout part = splitFurther(full, unused);
    if (isTrained) {
      layouts.set(global, part, dist::updateLayoutName);
      layouts.set(global, options.stage() >= 2 ? part : full, dist::gradientLayoutName);
    }
    bool isMaster = isTrained && hasMasters && global.getType().getElementType().isF32();
    if (part != full && (options.stage() == 3 || isMaster)) {
      layouts.set(global, part);
      compute[global.getSymName()] = full;
    }
  }

  std::optional prefetch = options.stage() == 3 ? std::optional(options.prefetch()) : std::nullopt;
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    Gathers(layouts, compute, prefetch).run(entry);
  return success();
}

/// CPUs and GPUs would round an update differently, so each element is updated by one position on
/// `dp` alone, as under ZeRO-1.
LogicalResult divideUpdates(ModuleOp module) {
  if (failed(requireLayouts(module)))
    return failure();
  dist::Layouts layouts(module);
  SymbolTable symbols(module);
  Axes data = dist::getAxes(layouts.getMesh(), {AxisRole::Data});
  module.walk([&](ap::GradientOp gradient) {
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, gradient);
    Layout layout = *layouts.get(global, dist::updateLayoutName);
    layouts.set(global, splitFurther(layout, subtract(data, layout.getSplitAxes())),
                dist::updateLayoutName);
  });
  return success();
}

struct ShardingPass : impl::ShardingPassBase<ShardingPass> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (strategy.has_sharding() && failed(shard(module, strategy)))
      return failure();
    return isMixed(strategy) && !strategy.communication().has_local_sgd() ? divideUpdates(module)
                                                                          : success();
  }
};

} // namespace
} // namespace autopar
