#include "../Sequence/ContextSplit.h"
#include "EqualSplits.h"
#include "FactorClasses.h"
#include "autopar/Core/Error.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_FACTORIZEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The factors of every dimension of a module's globals and values.
class Factors {
public:
  explicit Factors(ModuleOp module) {
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
      globals[global.getSymName()] = create(global.getType().getShape());
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      for (ShardableOp op : entry.getOps<ShardableOp>())
        visit(op);
  }

  SmallVector<FactorClasses::Leaf> get(ap::GlobalOp global, int64_t dim) {
    return classes.getLeaves(globals[global.getSymName()][dim]);
  }

private:
  using Dims = SmallVector<FactorClasses::Id>;

  Dims create(ArrayRef<int64_t> shape) {
    return llvm::map_to_vector(shape, [&](int64_t size) { return classes.create(size); });
  }

  void visit(ShardableOp op) {
    if (auto read = dyn_cast<ap::ReadOp>(*op)) {
      values[read] = globals[read.getGlobal()];
      return;
    }
    // What derives from iotas, constants and scalars alone is shared by unrelated users. It has no
    // entry in `values`, so that it ties nothing.
    if (isa<ap::OutputOp>(*op) || llvm::none_of(op->getOperands(), [&](Value operand) {
          return rankOf(operand) > 0 && values.contains(operand);
        }))
      return;

    SmallVector<Dims> tensors;
    for (Value operand : op->getOperands())
      tensors.push_back(values.contains(operand) ? values[operand] : create(shapeOf(operand)));
    for (Value result : op->getResults())
      tensors.push_back(values[result] = create(shapeOf(result)));

    ShardingRule rule = op.getShardingRule();
    auto getDims = [&](const ShardingRule::Dims &dims) {
      return ArrayRef(tensors[dims.tensor]).slice(dims.first, dims.count);
    };
    DenseSet<std::pair<size_t, int64_t>> splittable;
    for (const ShardingRule::Index &index : rule.getIndices())
      for (const ShardingRule::Dims &dims : index) {
        classes.tie(getDims(index.front()), getDims(dims));
        for (int64_t dim : llvm::seq(dims.first, dims.first + dims.count))
          splittable.insert({dims.tensor, dim});
      }
    for (auto [tensor, dims] : llvm::enumerate(tensors))
      for (auto [dim, id] : llvm::enumerate(dims))
        if (!splittable.contains({tensor, dim}))
          classes.markWhole(id);
  }

  FactorClasses classes;
  llvm::StringMap<Dims> globals;
  DenseMap<Value, Dims> values;
};

/// Gives `axes` to the factors that no op needs whole, from the major one on.
DimLayout place(ArrayRef<FactorClasses::Leaf> leaves, int64_t size, const Axes &axes) {
  DimLayout layout;
  SmallVector<size_t> free;
  for (const FactorClasses::Leaf &leaf : leaves) {
    if (!leaf.isWhole)
      free.push_back(layout.factors.size());
    layout.factors.push_back({leaf.size, {}});
  }
  if (free.empty() || leaves.size() == 1)
    return {{{size, axes}}};

  ArrayRef<size_t> remaining = free;
  for (Axis axis : axes) {
    while (!remaining.empty()) {
      Factor &factor = layout.factors[remaining.front()];
      int64_t ranks = getGroupSize(factor.axes), room = factor.size / ranks;
      bool overflows = factor.size % ranks == 0 && axis.size > room && axis.size % room == 0;
      if (!overflows || (room == 1 && remaining.size() == 1)) {
        factor.axes.push_back(axis);
        break;
      }
      axis.size /= room;
      factor.axes.push_back({axis.index, axis.stride * axis.size, room});
      remaining = remaining.drop_front();
    }
  }
  return layout;
}

struct Factorize : impl::FactorizePassBase<Factorize> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePrimitives(module)))
      return signalPassFailure();
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      exposeEqualSplits(*entry.getBody());
    simplify(module);

    Factors factors(module);
    dist::Layouts layouts(module);
    ContextSplit context(module, layouts.getMesh());
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
      auto text = cast_if_present<StringAttr>(global->removeAttr(dist::axesName));
      if (!text)
        continue;
      Layout layout;
      for (auto [dim, axes] : llvm::enumerate(dist::parseDimAxes(text, layouts.getMesh())))
        layout.dims.push_back(place(factors.get(global, static_cast<int64_t>(dim)),
                                    global.getType().getDimSize(dim), axes));
      layout = layout.canonical();
      for (DimLayout &dim : layout.dims)
        if (!global.isState() && dim.factors.size() == 1 && dim.getAxes() == context.getAxes())
          dim = context.get(dim.getSize());
      layouts.set(global, layout.canonical());
    }
  }
};

} // namespace
} // namespace autopar
