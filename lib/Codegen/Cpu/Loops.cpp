// Emits a kernel's loops. The vector loop runs whole vectors, and then what is left as one shorter
// vector, so no lane is ever masked off for the loop's sake.

#include "Iteration.h"
#include "Schedule.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace autopar {
namespace {

using Values = SmallVector<Value>;

/// An f32 sum of more terms than this in a row is kept in f64.
constexpr int64_t longestF32Sum = 1024;

Values emitFor(ImplicitLocOpBuilder &builder, Value begin, Value end, int64_t step,
               const Values &initial, function_ref<Values(Value, Values)> body) {
  Value stride = arith::ConstantIntOp::create(builder, step, 64);
  auto loop = scf::ForOp::create(builder, begin, end, stride, initial,
                                 [&](OpBuilder &, Location, Value counter, ValueRange carried) {
                                   scf::YieldOp::create(builder, body(counter, carried));
                                 });
  return loop.getResults();
}

class StageEmitter {
public:
  /// `chunkBegin` is null unless a task covers only a chunk of the vector loop.
  StageEmitter(ImplicitLocOpBuilder &builder, const Kernel &kernel, const Stage &stage,
               const StageSchedule &schedule, Value chunkBegin, int64_t chunk)
      : builder(builder), index(builder, builder.getI64Type(), 1), kernel(kernel), stage(stage),
        schedule(schedule), chunkBegin(chunkBegin), chunk(chunk),
        numParallel(schedule.loops.size() - stage.sequentialLoops.size()) {}

  void emitParallel(Iteration at, size_t depth = 0) {
    at.emitReadyNodes();
    if (depth == numParallel) {
      Values totals = emitSequential(at, depth, getIdentities(at.getLanes()));
      for (auto [store, total] : llvm::zip_equal(stage.stores, totals))
        if (store.kind == Store::Kind::Reduce)
          storeTotal(at, store, total);
      return;
    }
    int loop = schedule.loops[depth];
    auto run = [&](Value counter, int64_t width) {
      emitParallel(entered(at, loop, counter, width), depth + 1);
    };
    int64_t lanes = loop == schedule.vectorLoop ? schedule.lanes : 1;
    int64_t size = kernel.loopSizes[loop], whole = size - size % lanes;
    Value begin = index.integer(0), end = index.integer(whole), limit;
    if (chunkBegin && loop == schedule.vectorLoop) {
      begin = chunkBegin;
      limit = index.combine(Combiner::Sum, begin, index.integer(chunk));
      end = index.combine(Combiner::Min, limit, end);
    }
    emitFor(builder, begin, end, lanes, {}, [&](Value counter, const Values &) {
      run(counter, lanes);
      return Values();
    });
    if (whole == size)
      return;
    OpBuilder::InsertionGuard guard(builder);
    if (limit) {
      Value isLast = index.compare(Predicate::Ge, limit, index.integer(size));
      builder.setInsertionPointToStart(scf::IfOp::create(builder, isLast, false).thenBlock());
    }
    run(index.integer(whole), size - whole);
  }

private:
  static Iteration entered(Iteration at, int loop, Value counter, int64_t width = 1) {
    at.enter(loop, counter, width);
    return at;
  }

  Type getElement(const Store &store) const { return stage.nodes[store.value].type; }

  /// Every store carries a total through the sequential loops; LLVM drops the unused ones.
  Arithmetic getTotals(const Store &store, int64_t width) const {
    Type type = getAccumulatorType(getElement(store));
    int64_t terms = kernel.getTripCount(stage.sequentialLoops);
    if (llvm::is_contained(stage.sequentialLoops, schedule.vectorLoop))
      terms /= schedule.lanes;
    if (type.isF32() && store.combiner == Combiner::Sum && terms > longestF32Sum)
      type = builder.getF64Type();
    return {builder, type, width};
  }

  Values getIdentities(int64_t width) const {
    return llvm::map_to_vector(stage.stores, [&](const Store &store) {
      return getTotals(store, width).constant(getIdentity(store.combiner));
    });
  }

  void storeTotal(const Iteration &at, const Store &store, Value total) const {
    Type element = getElement(store);
    at.store(element, store,
             element.isInteger(1) ? total
                                  : getTotals(store, at.getLanes()).convert(total, element));
  }

  Values emitBody(const Iteration &at, Values totals) const {
    for (auto [store, total] : llvm::zip_equal(stage.stores, totals)) {
      Type element = getElement(store);
      Arithmetic b(builder, element, at.getLanes()), wide = getTotals(store, at.getLanes());
      Value value = at.get(store.value);
      if (store.kind == Store::Kind::Assign) {
        at.store(element, store, value);
      } else if (store.kind == Store::Kind::Accumulate) {
        Value before = at.load(element, store.argument, store.offset, store.guard, at.getLanes());
        at.store(element, store, b.combine(Combiner::Sum, before, value));
      } else {
        total = wide.combine(store.combiner, total,
                             element.isInteger(1) ? value : b.convert(value, wide.getElement()));
        if (store.kind == Store::Kind::Scan)
          storeTotal(at, store, total);
      }
    }
    return totals;
  }

  /// Combines the lanes of each of `vectors` into the scalar in `totals`.
  void foldLanes(Values &totals, const Values &vectors) const {
    using Kind = vector::CombiningKind;
    for (auto [store, total, lanes] : llvm::zip_equal(stage.stores, totals, vectors)) {
      if (store.kind != Store::Kind::Reduce)
        continue;
      Arithmetic b = getTotals(store, 1);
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

  Values emitSequential(Iteration at, size_t depth, Values totals) {
    at.emitReadyNodes();
    if (depth == schedule.loops.size())
      return emitBody(at, std::move(totals));
    int loop = schedule.loops[depth];
    int64_t lanes = loop == schedule.vectorLoop ? schedule.lanes : 1;
    int64_t size = kernel.loopSizes[loop], whole = size - size % lanes;
    auto run = [&](Value counter, int64_t width, Values carried) {
      return emitSequential(entered(at, loop, counter, width), depth + 1, std::move(carried));
    };
    Values results =
        emitFor(builder, index.integer(0), index.integer(whole), lanes,
                lanes == 1 ? totals : getIdentities(lanes), [&](Value counter, Values carried) {
                  return run(counter, lanes, std::move(carried));
                });
    if (lanes == 1)
      return results;
    foldLanes(totals, results);
    if (whole < size)
      foldLanes(totals, run(index.integer(whole), size - whole, getIdentities(size - whole)));
    return totals;
  }

  ImplicitLocOpBuilder &builder;
  Arithmetic index;
  const Kernel &kernel;
  const Stage &stage;
  const StageSchedule &schedule;
  Value chunkBegin;
  int64_t chunk;
  size_t numParallel;
};

} // namespace

void emitKernel(ModuleOp module, StringRef symbol, const Kernel &kernel,
                const KernelSchedule &schedule) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Arithmetic index(builder, builder.getI64Type(), 1);
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  auto function = func::FuncOp::create(
      builder, symbol,
      builder.getFunctionType({pointer, index.getElement(), index.getElement()}, {}));
  Block *entry = function.addEntryBlock();
  builder.setInsertionPointToStart(entry);

  DenseMap<int64_t, Value> addresses;
  auto getAddress = [&](int64_t slot) {
    Value &address = addresses[slot];
    if (!address) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(entry);
      address = index.make<LLVM::LoadOp>(
          pointer,
          index.make<LLVM::GEPOp>(pointer, pointer, entry->getArgument(0), index.integer(slot)));
    }
    return address;
  };
  bool hasParameters = !kernel.parameters.empty();
  auto getArgument = [&](int64_t argument) { return getAddress(argument + hasParameters); };

  std::vector<Iteration> iterations;
  for (const Stage &stage : kernel.stages)
    iterations.emplace_back(builder, stage, kernel.loopSizes.size(), getArgument,
                            hasParameters ? getAddress(0) : nullptr);
  // A later stage's loads must wait for the stores before them.
  iterations.front().emitReadyNodes();

  emitFor(builder, entry->getArgument(1), entry->getArgument(2), 1, {}, [&](Value task, auto) {
    auto takeDigit = [&](int64_t radix) {
      Value digit = index.make<arith::RemUIOp>(task, index.integer(radix));
      task = index.make<arith::DivUIOp>(task, index.integer(radix));
      return digit;
    };
    Value chunkBegin;
    if (schedule.chunk > 0)
      chunkBegin =
          index.make<arith::MulIOp>(takeDigit(schedule.chunks), index.integer(schedule.chunk));
    for (int loop : llvm::reverse(schedule.taskLoops)) {
      Value counter = loop == schedule.taskLoops.front() ? task : takeDigit(kernel.loopSizes[loop]);
      for (Iteration &iteration : iterations)
        iteration.enter(loop, counter);
    }
    for (auto [stage, own, at] : llvm::zip_equal(kernel.stages, schedule.stages, iterations))
      StageEmitter(builder, kernel, stage, own, chunkBegin, schedule.chunk).emitParallel(at);
    return Values();
  });
  func::ReturnOp::create(builder);
}

} // namespace autopar
