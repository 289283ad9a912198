// Emits a kernel's loops in the gpu dialect. A grid may have more teams than there are slots. Those
// take the last slot, and loop and store nothing, so that all threads reach every shuffle and
// barrier.

#include "Kernels.h"
#include "Team.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace autopar {
namespace {

/// Counters are 32 bits wide, which divides much faster, unless the kernel has too many elements.
Type getCounterType(const GpuKernel &launch, Builder &builder) {
  int64_t most =
      std::max(launch.kernel.getNumElements(), launch.getNumBlocks() * launch.getNumThreads());
  return builder.getIntegerType(most < int64_t{1} << 30 ? 32 : 64);
}

class KernelEmitter {
public:
  KernelEmitter(ModuleOp module, StringRef symbol, const GpuKernel &launch,
                ArrayRef<int64_t> alignments)
      : builder(module.getLoc(), module.getContext()), launch(launch), alignments(alignments),
        hasParameters(!launch.kernel.parameters.empty()),
        index(builder, getCounterType(launch, builder), 1), wide(index.of(builder.getI64Type())),
        team(builder, module, symbol, alignments.size() + hasParameters, launch.getNumThreads(),
             launch.team, index.getElement()) {}

  void emit() {
    Value slot = team.getNumber();
    int64_t slots = launch.getNumSlots();
    if (launch.getNumBlocks() * launch.getNumThreads() > slots * launch.team) {
      isActive = index.compare(Predicate::Lt, slot, index.integer(slots));
      slot = index.select(isActive, slot, index.integer(slots - 1));
    }
    part = index.make<arith::DivUIOp>(slot, index.integer(slots / launch.parts));
    slot = index.make<arith::RemUIOp>(slot, index.integer(slots / launch.parts));

    auto getArgument = [&](int64_t argument) { return team.getArgument(argument + hasParameters); };
    for (auto [stage, own] : llvm::zip_equal(launch.kernel.stages, launch.stages)) {
      if (launch.team > 1 && &own != &launch.stages.front())
        team.wait();
      Iteration at(builder, stage, launch.kernel.loopSizes.size(), getArgument,
                   hasParameters ? team.getArgument(0) : nullptr, alignments);
      if (launch.partLoop != noLoop)
        at.enter(launch.partLoop, widen(part));
      enter(at, launch.slotLoops, own, slot);
      at.emitReadyNodes();
      if (own.sharesInner)
        emitTogether(at, stage, own);
      else
        emitApart(at, stage, own);
    }
  }

private:
  Value widen(Value counter) const {
    return counter.getType().isInteger(64) ? counter
                                           : index.make<arith::ExtUIOp>(wide.getElement(), counter);
  }

  /// Sets the counters of `loops` to those of their `step`-th step.
  void enter(Iteration &at, ArrayRef<int> loops, const TeamStage &own, Value step) const {
    for (int loop : llvm::reverse(loops)) {
      int64_t lanes = loop == own.vectorLoop ? own.lanes : 1;
      Value radix = index.integer(launch.kernel.loopSizes[loop] / lanes);
      Value digit = loop == loops.front() ? step : index.make<arith::RemUIOp>(step, radix);
      step = index.make<arith::DivUIOp>(step, radix);
      at.enter(loop, widen(index.make<arith::MulIOp>(digit, index.integer(lanes))), lanes);
    }
  }

  /// Runs every `stride`-th step of `loops`, from `begin` on.
  Values iterate(const Iteration &at, ArrayRef<int> loops, const TeamStage &own, Value begin,
                 int64_t stride, Value condition, const Values &initial,
                 function_ref<Values(Iteration &, Values)> body) {
    Value end = index.integer(launch.countSteps(loops, own));
    if (condition)
      end = index.select(condition, end, index.integer(0));
    return emitFor(builder, begin, end, stride, initial, [&](Value step, Values carried) {
      Iteration inside = at;
      enter(inside, loops, own, step);
      return body(inside, std::move(carried));
    });
  }

  Values accumulate(const Iteration &at, const TeamStage &own, const Totals &sums, Value begin,
                    int64_t stride, Value condition) {
    return iterate(at, own.inner, own, begin, stride, condition, sums.getIdentities(own.lanes),
                   [&](Iteration &inside, Values totals) {
                     inside.emitReadyNodes();
                     return sums.emitBody(inside, std::move(totals));
                   });
  }

  /// The team computes each result.
  void emitTogether(const Iteration &at, const Stage &stage, const TeamStage &own) {
    int64_t stride = launch.team * launch.parts;
    Totals sums(builder, stage, launch.countSteps(own.inner, own) / stride);
    Value begin = index.make<arith::AddIOp>(
        index.make<arith::MulIOp>(part, index.integer(launch.team)), team.getMember());
    Value stores = index.compare(Predicate::Eq, team.getMember(), index.integer(0));
    if (isActive)
      stores = index.make<arith::AndIOp>(stores, isActive);
    iterate(at, own.outer, own, index.integer(0), 1, nullptr, {}, [&](Iteration &result, auto) {
      result.emitReadyNodes();
      Values totals = sums.getIdentities(1);
      sums.foldLanes(totals, accumulate(result, own, sums, begin, stride, isActive));
      for (auto [store, total] : llvm::zip_equal(stage.stores, totals))
        if (store.kind == Store::Kind::Reduce)
          total = team.combine(sums.getArithmetic(store, 1), store.combiner, total);
      emitIf(builder, stores, [&] { sums.store(result, totals); });
      return Values();
    });
  }

  /// Each thread computes results of its own.
  void emitApart(const Iteration &at, const Stage &stage, const TeamStage &own) {
    Totals sums(builder, stage, launch.countSteps(own.inner, own) / launch.parts);
    iterate(at, own.outer, own, team.getMember(), launch.team, isActive, {},
            [&](Iteration &result, auto) {
              result.emitReadyNodes();
              if (launch.parts > 1 && launch.partLoop == noLoop)
                emitOwned(result, stage, own, sums);
              else
                sums.store(result, accumulate(result, own, sums, part, launch.parts, nullptr));
              return Values();
            });
  }

  /// Every part of a scatter walks all indices in order, and adds where a hash of the target says
  /// that it is the owner. So each sum has one thread, and the serial order.
  void emitOwned(const Iteration &at, const Stage &stage, const TeamStage &own,
                 const Totals &sums) {
    Linear target = stage.stores.front().offset;
    for (int loop : launch.slotLoops)
      target.loops.erase(loop);
    Arithmetic word = index.of(builder.getI32Type());
    Value owner = index.convert(part, word.getElement());
    iterate(at, own.inner, own, index.integer(0), 1, nullptr, {}, [&](Iteration &inside, auto) {
      // Fibonacci hashing, whose high bits are the good ones.
      Value hash = word.make<arith::MulIOp>(
          wide.convert(inside.evaluate(target), word.getElement()), word.integer(0x9e3779b9));
      hash = word.make<arith::RemUIOp>(word.make<arith::ShRUIOp>(hash, word.integer(20)),
                                       word.integer(launch.parts));
      emitIf(builder, word.compare(Predicate::Eq, hash, owner), [&] {
        inside.emitReadyNodes();
        sums.emitBody(inside, sums.getIdentities(own.lanes));
      });
      return Values();
    });
  }

  ImplicitLocOpBuilder builder;
  const GpuKernel &launch;
  ArrayRef<int64_t> alignments;
  bool hasParameters;
  Arithmetic index, wide;
  Team team;
  /// `isActive` is null if every team has a slot.
  Value isActive, part;
};

} // namespace

void emitGpuKernel(ModuleOp module, StringRef symbol, const GpuKernel &launch,
                   ArrayRef<int64_t> alignments) {
  KernelEmitter(module, symbol, launch, alignments).emit();
}

} // namespace autopar
