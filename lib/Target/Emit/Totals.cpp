#include "Totals.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace autopar {

/// An f32 sum of more terms than this in a row is kept in f64.
constexpr int64_t longestF32Sum = 1024;

Values emitFor(ImplicitLocOpBuilder &builder, Value begin, Value end, int64_t step,
               const Values &initial, function_ref<Values(Value, Values)> body) {
  Value stride = arith::ConstantIntOp::create(builder, begin.getType(), step);
  auto loop = scf::ForOp::create(builder, begin, end, stride, initial,
                                 [&](OpBuilder &, Location, Value counter, ValueRange carried) {
                                   scf::YieldOp::create(builder, body(counter, carried));
                                 });
  return loop.getResults();
}

Arithmetic Totals::getArithmetic(const Store &store, int64_t lanes) const {
  Type type = getAccumulatorType(stage.nodes[store.value].type);
  if (type.isF32() && store.combiner == Combiner::Sum && terms > longestF32Sum)
    type = builder.getF64Type();
  return {builder, type, lanes};
}

Values Totals::getIdentities(int64_t lanes) const {
  return llvm::map_to_vector(stage.stores, [&](const Store &store) {
    return getArithmetic(store, lanes).constant(getIdentity(store.combiner));
  });
}

void Totals::storeTotal(const Iteration &at, const Store &store, Value total) const {
  Type element = store.type ? store.type : stage.nodes[store.value].type;
  at.store(element, store,
           element.isInteger(1) ? total
                                : getArithmetic(store, at.getLanes()).convert(total, element));
}

void Totals::store(const Iteration &at, const Values &totals) const {
  for (auto [store, total] : llvm::zip_equal(stage.stores, totals))
    if (store.kind == Store::Kind::Reduce)
      storeTotal(at, store, total);
}

Values Totals::emitBody(const Iteration &at, Values totals) const {
  for (auto [store, total] : llvm::zip_equal(stage.stores, totals)) {
    Type element = stage.nodes[store.value].type;
    Arithmetic b(builder, element, at.getLanes()), wide = getArithmetic(store, at.getLanes());
    Value value = at.get(store.value);
    if (store.kind == Store::Kind::Assign) {
      at.store(element, store, value);
    } else if (store.kind == Store::Kind::Accumulate) {
      Value before = at.load(element, store.argument, store.offset, store.guard, at.getLanes());
      at.store(element, store, b.combine(store.combiner, before, value));
    } else {
      total = wide.combine(store.combiner, total,
                           element.isInteger(1) ? value : b.convert(value, wide.getElement()));
      if (store.kind == Store::Kind::Scan)
        storeTotal(at, store, total);
    }
  }
  return totals;
}

void Totals::foldLanes(Values &totals, const Values &vectors) const {
  using Kind = vector::CombiningKind;
  for (auto [store, total, lanes] : llvm::zip_equal(stage.stores, totals, vectors)) {
    if (store.kind != Store::Kind::Reduce)
      continue;
    Arithmetic b = getArithmetic(store, 1);
    bool isMax = store.combiner == Combiner::Max;
    Kind kind = store.combiner == Combiner::Sum ? Kind::ADD
                : b.isFloat()                   ? (isMax ? Kind::MAXIMUMF : Kind::MINIMUMF)
                : b.isUnsigned()                ? (isMax ? Kind::MAXUI : Kind::MINUI)
                                                : (isMax ? Kind::MAXSI : Kind::MINSI);
    Value part = isa<VectorType>(lanes.getType())
                     ? b.make<vector::ReductionOp>(kind, lanes, arith::FastMathFlags::reassoc)
                     : lanes;
    total = b.combine(store.combiner, total, part);
  }
}

} // namespace autopar
