#include "ChannelsLast.h"
#include "MaskInputs.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Draws random numbers by global index, from a counter of the steps so far.
class RandomSource {
public:
  RandomSource(ModuleOp module, uint64_t seed) : module(module), seed(static_cast<int64_t>(seed)) {}

  Tensor uniform(TensorBuilder &builder, ArrayRef<int64_t> shape, int64_t id) {
    auto indices = RankedTensorType::get(shape, builder.getI64Type());
    if (!counter) {
      SymbolTable symbols(module);
      counter = ap::addGlobal(symbols, builder.getSite(), ap::GlobalKind::Counter, "ap.steps",
                              indices.clone(ArrayRef<int64_t>()));
    }
    Tensor index = Tensor::splat(builder, indices, 0);
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      Tensor position = Tensor::iota(builder, shape, dim);
      index = dim == 0 ? position : index * static_cast<double>(shape[dim]) + position;
    }
    Tensor step = ap::read(builder, counter).broadcast(shape, {});
    return index.make<ap::PhiloxOp>(indices.clone(builder.getF32Type()), Value(index), Value(step),
                                    seed, id);
  }

  void countSteps() {
    ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
    if (!counter || !train)
      return;
    auto builder = TensorBuilder::atBlockEnd(counter, train.getBody());
    ap::WriteOp::create(builder, counter.getSymName(), ap::read(builder, counter) + 1);
  }

private:
  ModuleOp module;
  int64_t seed;
  ap::GlobalOp counter;
};

template <typename Op>
void checkIndices(Op op, Value table) {
  TensorBuilder builder(op, op);
  auto index = op.getIndices().begin();
  for (auto [dim, size] : llvm::zip_equal(op.getDims(), shapeOf(table)))
    if (dim < 0)
      ap::CheckIndexOp::create(builder, *index++, size, nullptr, nullptr);
}

/// Whether the value is only shifted and scaled before it is rounded to 16 bits.
bool endsIn16Bits(Value value, int depth = 0) {
  constexpr int deepest = 8;
  if (getAccumulatorType(elementOf(value)) != elementOf(value))
    return true;
  return depth < deepest &&
         llvm::all_of(
             value.getUsers(),
             [&](Operation *user) {
               bool shifts = isa<ap::AddOp>(user) && llvm::any_of(user->getOperands(), [](Value x) {
                               return getSplat(x).has_value();
                             });
               return (shifts || isa<ap::MulOp, ap::ConvertOp>(user) || user->hasTrait<View>()) &&
                      endsIn16Bits(user->getResult(0), depth + 1);
             });
}

struct Decompose : impl::DecomposePassBase<Decompose> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (!module.getOps<dist::ProgramOp>().empty())
      return emitError(module.getLoc(), "the program is already partitioned");

    RandomSource random(module, strategy.seed());
    DenseSet<Value> channelsFirst;
    module.walk([&](CompositeOp op) {
      TensorBuilder builder(op, op);
      auto uniform = [&](ArrayRef<int64_t> shape, int64_t id) {
        return random.uniform(builder, shape, id);
      };
      Decomposer decomposer{builder, uniform};
      Value result = op.decompose(decomposer);
      if (isa<ap::ConvOp, ap::PoolOp>(*op) && result.getDefiningOp<ap::TransposeOp>())
        channelsFirst.insert(result);
      if (result)
        op->getResult(0).replaceAllUsesWith(result);
      op.erase();
    });
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      sinkTransposes(*entry.getBody(), channelsFirst);
    random.countSteps();

    module.walk([](ap::GatherOp op) { checkIndices(op, op.getInput()); });
    module.walk([](ap::ScatterAddOp op) { checkIndices(op, op.getResult()); });
    module.walk([](ap::ScatterMaxOp op) { checkIndices(op, op.getResult()); });
    module.walk([](ap::ExpertsOp op) {
      TensorBuilder builder(op, op);
      ap::CheckIndexOp::create(builder, op.getChoices(), shapeOf(op.getUp()).front(), nullptr,
                               nullptr);
    });
    simplify(module);
    bool hasSimplerMasks = false;
    module.walk([&](ap::AttentionOp op) { hasSimplerMasks |= simplifyMaskInputs(op); });
    if (hasSimplerMasks)
      simplify(module);
    // The choice is made before any op is copied, so that a recomputed value has the same bits.
    if (Target(strategy).isGpu)
      for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
        for (ap::TanhOp op : entry.getOps<ap::TanhOp>())
          op.setApproximate(!elementOf(op).isF64() && endsIn16Bits(op));
    return success();
  }
};

} // namespace
} // namespace autopar
