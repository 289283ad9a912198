// Emits a kernel's loops in the gpu dialect. A grid may have more teams than there are slots. Those
// take the last slot, and loop and store nothing, so that all threads reach every shuffle and
// barrier.

#include "HeldRows.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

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
  KernelEmitter(Team &team, const GpuKernel &launch, const KernelArguments &arguments)
      : team(team), index(team.getIndex()), builder(index.getBuilder()),
        wide(index.of(builder.getI64Type())), launch(launch), arguments(arguments) {}

  void emit() {
    Value slot = team.getNumber();
    int64_t slots = launch.getNumSlots();
    if (launch.getNumBlocks() * launch.getNumThreads() > slots * launch.team) {
      isActive = index.compare(Predicate::Lt, slot, index.integer(slots));
      slot = index.select(isActive, slot, index.integer(slots - 1));
    }
    part = index.make<arith::DivUIOp>(slot, index.integer(slots / launch.parts));
    slot = index.make<arith::RemUIOp>(slot, index.integer(slots / launch.parts));

    for (auto [stage, own] : llvm::zip_equal(launch.kernel.stages, launch.stages)) {
      if (launch.team > 1 && &own != &launch.stages.front())
        team.wait();
      Iteration at(builder, stage, launch.kernel.loopSizes.size(), arguments.getTensor,
                   arguments.parameters, arguments.facts);
      if (launch.partLoop != noLoop)
        at.enter(launch.partLoop, team.widen(part));
      team.enter(at, launch.kernel, launch.slotLoops, own, slot);
      at.emitReadyNodes();
      if (own.sharesInner)
        emitTogether(at, stage, own);
      else
        emitApart(at, stage, own);
    }
  }

private:
  /// Runs every `stride`-th step of `loops`, from `begin` on.
  Values iterate(const Iteration &at, ArrayRef<int> loops, const TeamStage &own, Value begin,
                 int64_t stride, Value condition, const Values &initial,
                 function_ref<Values(Iteration &, Values)> body) {
    Value end = index.integer(launch.countSteps(loops, own));
    if (condition)
      end = index.select(condition, end, index.integer(0));
    return emitFor(builder, begin, end, stride, initial, [&](Value step, Values carried) {
      Iteration inside = at;
      team.enter(inside, launch.kernel, loops, own, step);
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

  Team &team;
  Arithmetic index;
  ImplicitLocOpBuilder &builder;
  Arithmetic wide;
  const GpuKernel &launch;
  const KernelArguments &arguments;
  /// `isActive` is null if every team has a slot.
  Value isActive, part;
};

/// `block` is the number of the running block among the launch's.
void emitLaunch(ImplicitLocOpBuilder &builder, const EqualLaunches &own, Value block,
                ValueRange addresses) {
  Team team(builder, own.launch.team, block);
  auto getTensor = [&](int64_t number) { return addresses.take_back(own.facts.size())[number]; };
  KernelArguments arguments{addresses.size() > own.facts.size() ? addresses.front() : Value(),
                            getTensor, own.facts};
  if (own.launch.holdsRows)
    emitHeldRows(team, own.launch, arguments);
  else
    KernelEmitter(team, own.launch, arguments).emit();
}

} // namespace

void emitGpuKernel(ModuleOp module, StringRef symbol, const EqualLaunches &only) {
  ImplicitLocOpBuilder builder(module.getLoc(), module.getContext());
  Values addresses = addKernelFunction(builder, module, symbol, only.countArguments(),
                                       only.launch.getNumThreads());
  emitLaunch(builder, only, getBlockNumber(builder, getCounterType(only.launch, builder)),
             addresses);
}

void emitGpuBatch(ModuleOp module, StringRef symbol, ArrayRef<EqualLaunches> all) {
  ImplicitLocOpBuilder builder(module.getLoc(), module.getContext());
  int64_t numAddresses = 0;
  for (const EqualLaunches &own : all)
    numAddresses += own.count * own.countArguments();
  Value array = addPackedKernelFunction(builder, module, symbol, numAddresses, blockSize);
  Arithmetic index(builder, builder.getI32Type(), 1);
  Value block = getBlockNumber(builder, index.getElement());
  Type global = LLVM::LLVMPointerType::get(builder.getContext(),
                                           static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
  int64_t firstAddress = 0;
  for (const EqualLaunches &own : all) {
    Value each = index.integer(own.launch.getNumBlocks());
    Value blocks = index.integer(own.count * own.launch.getNumBlocks());
    emitIf(builder, index.make<arith::CmpIOp>(arith::CmpIPredicate::ult, block, blocks), [&] {
      Value row = index.make<arith::MulIOp>(index.make<arith::DivUIOp>(block, each),
                                            index.integer(own.countArguments()));
      SmallVector<Value> addresses;
      for (int64_t number = 0; number < own.countArguments(); ++number) {
        Value position = index.make<arith::AddIOp>(row, index.integer(firstAddress + number));
        Value address = index.make<LLVM::LoadOp>(
            global, index.make<LLVM::GEPOp>(array.getType(), global, array, position));
        addresses.push_back(index.make<LLVM::AddrSpaceCastOp>(array.getType(), address));
      }
      emitLaunch(builder, own,
                 index.convert(index.make<arith::RemUIOp>(block, each),
                               getCounterType(own.launch, builder)),
                 addresses);
    });
    block = index.make<arith::SubIOp>(block, blocks);
    firstAddress += own.count * own.countArguments();
  }
}

} // namespace autopar
