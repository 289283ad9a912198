// Deep gradient compression, from Lin et al. (2018). For each replica:
//   velocity = momentum * velocity + gradient
//   held     = held + velocity
// The largest elements of `held` are sent, and cleared there and in `velocity`. Before the ramp all
// of the velocity is sent and none is cleared, which is momentum SGD.

#include "Passes/Training/Optimizer/Groups.h"
#include "Passes/Training/Optimizer/State.h"
#include "Replicas.h"

namespace autopar {

#define GEN_PASS_DEF_DGCPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Smaller gradients gain too little.
constexpr int64_t fewestElements = 16384;

class Compression {
public:
  Compression(ModuleOp module, const proto::Optimizer &optimizer)
      : symbols(module), layouts(module), optimizer(optimizer) {}

  /// Without a `sparsity`, the update is dense.
  void rewrite(ap::EntryOp update, std::optional<double> sparsity) {
    for (ap::GradientOp op : llvm::to_vector(update.getOps<ap::GradientOp>())) {
      ap::GlobalOp parameter = ap::getAccessedGlobal(symbols, op);
      auto sum = op.getValue().getDefiningOp<ap::ReduceOp>();
      if (!sum || sizeOf(sum) < fewestElements || !parameter.getType().getElementType().isF32())
        continue;
      TensorBuilder builder(op, op);
      op.getValueMutable().assign(getDirection(parameter, {builder, sum.getInput()}, sparsity));
      op.setIsDirection(true);
    }
    ap::eraseDeadOps(*update.getBody());
  }

  bool isIdle() const { return states.empty(); }

private:
  /// The velocity and what is held back.
  std::array<ap::GlobalOp, 2> getStates(ap::GlobalOp parameter, RankedTensorType type) {
    auto [entry, isNew] = states.try_emplace(parameter);
    Layout stacked = Replicas(layouts, *layouts.get(parameter)).getStackedLayout();
    if (isNew)
      entry->second = {addState(symbols, layouts, parameter, Slot::Velocity, type, &stacked),
                       addState(symbols, layouts, parameter, Slot::Held, type, &stacked)};
    return entry->second;
  }

  Tensor getDirection(ap::GlobalOp parameter, Tensor partialSums, std::optional<double> sparsity) {
    TensorBuilder &builder = partialSums.getBuilder();
    int64_t replicas = partialSums.shape().front(), size = sizeOf(partialSums) / replicas;
    if (double decay = getWeightDecay(optimizer, parameter); decay != 0)
      partialSums =
          partialSums + ap::read(builder, parameter).broadcastTrailing(partialSums.shape()) *
                            (decay / static_cast<double>(replicas));
    auto [velocityState, heldState] = getStates(parameter, partialSums.type());
    Tensor velocity = ap::read(builder, velocityState) * optimizer.momentum() + partialSums;
    if (!sparsity) {
      ap::WriteOp::create(builder, velocityState.getSymName(), velocity);
      return velocity.sum(0);
    }

    Tensor held = ap::read(builder, heldState) + velocity, rows = held.reshape({replicas, size});
    int64_t count = std::max<int64_t>(std::llround(static_cast<double>(size) * (1 - *sparsity)), 1);
    auto sentType = rows.type().clone({replicas, count});
    Tensor positions = rows.make<ap::TopKOp>(sentType.clone(builder.getI64Type()), Value(rows));
    std::array<int64_t, 2> byRow{0, -1};
    Tensor sent = rows.make<ap::GatherOp>(sentType, Value(rows), ValueRange{positions}, byRow);
    Tensor marks = rows.make<ap::ScatterAddOp>(rows.type(), Value(sent.filled(1)),
                                               ValueRange{positions}, byRow);
    Tensor stays = marks.reshape(held.shape()).is(Predicate::Eq, 0);
    ap::WriteOp::create(builder, velocityState.getSymName(), where(stays, velocity));
    ap::WriteOp::create(builder, heldState.getSymName(), where(stays, held));

    auto share = [&](const Tensor &x) {
      return layouts.constrain(x, Layout::replicated(x.shape()));
    };
    Type compact = builder.getIntegerType(llvm::isInt<32>(size) ? 32 : 64);
    positions = share(positions.to(compact)).to(builder.getI64Type());
    return rows
        .make<ap::ScatterAddOp>(rows.type().clone(size), Value(share(sent)), ValueRange{positions},
                                ArrayRef<int64_t>{-1})
        .reshape(parameter.getType().getShape());
  }

  SymbolTable symbols;
  dist::Layouts layouts;
  const proto::Optimizer &optimizer;
  DenseMap<ap::GlobalOp, std::array<ap::GlobalOp, 2>> states;
};

LogicalResult compress(ModuleOp module, const proto::Strategy &strategy) {
  dist::Layouts layouts(module);
  if (failed(requireFullReplicas(module, layouts, "dgc")))
    return failure();
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  ap::EntryOp update = ap::findEntry(module, ap::updateEntry);
  if (!train || !update || !llvm::hasSingleElement(train.getOps<ap::ThenOp>()))
    return emitError(module.getLoc(),
                     "@update does not follow @train; run --ap-gradient-merge first");
  ap::ThenOp then = *train.getOps<ap::ThenOp>().begin();
  const proto::Dgc &options = strategy.communication().dgc();

  pinRecomputedSums(train, layouts);

  // Phase -1 is dense, and phase i has the i-th sparsity.
  SymbolTable symbols(module);
  TensorBuilder builder(then, then);
  auto steps = static_cast<double>(std::max<int64_t>(strategy.gradient_merge().k_steps(), 1));
  Tensor since = (countRuns(builder, symbols, "ap.dgc_calls") - 1) / steps -
                 static_cast<double>(options.rampup_begin_step());
  int last = options.sparsity_size() - 1;
  Tensor phase = since * (last + 1) / static_cast<double>(options.rampup_step());
  phase = select(phase.is(Predicate::Gt, last), phase.filled(last), phase);
  phase = select(since.is(Predicate::Lt, 0), phase.filled(-1), phase);

  Compression compression(module, strategy.optimizer());
  for (int number = options.rampup_begin_step() > 0 ? -1 : 0; number <= last; ++number) {
    auto variant = cast<ap::EntryOp>(OpBuilder(update).clone(*update));
    variant.setLabel(number < 0 ? "update.dense" : "update." + std::to_string(number));
    compression.rewrite(variant,
                        number < 0 ? std::nullopt : std::optional(options.sparsity(number)));
    ap::ThenOp::create(builder, variant.getLabel(),
                       Tensor(builder, then.getCondition()) & phase.is(Predicate::Eq, number),
                       number == last ? then.getShare() : 0);
  }
  then.erase();
  update.erase();
  if (compression.isIdle())
    emitWarning(module.getLoc()) << "communication.dgc has no effect: no f32 parameter has "
                                 << fewestElements << " elements or more";
  return success();
}

struct Dgc : impl::DgcPassBase<Dgc> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    return strategy.communication().has_dgc() ? compress(module, strategy) : success();
  }
};

} // namespace
} // namespace autopar
