// Emits a kernel's loops. The vector loop runs whole vectors, and then what is left as one shorter
// vector, so no lane is ever masked off for the loop's sake.

#include "Schedule.h"
#include "Target/Emit/Totals.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace autopar {
namespace {

class StageEmitter {
public:
  /// `chunkBegin` is null unless a task covers only a chunk of the vector loop.
  StageEmitter(ImplicitLocOpBuilder &builder, const Kernel &kernel, const Stage &stage,
               const StageSchedule &schedule, Value chunkBegin, int64_t chunk)
      : builder(builder), index(builder, builder.getI64Type(), 1), kernel(kernel),
        schedule(schedule), chunkBegin(chunkBegin), chunk(chunk),
        numParallel(schedule.loops.size() - stage.sequentialLoops.size()),
        sums(builder, stage,
             kernel.getTripCount(stage.sequentialLoops) /
                 (llvm::is_contained(stage.sequentialLoops, schedule.vectorLoop) ? schedule.lanes
                                                                                 : 1)) {}

  void emitParallel(Iteration at, size_t depth = 0) {
    at.emitReadyNodes();
    if (depth == numParallel) {
      sums.store(at, emitSequential(at, depth, sums.getIdentities(at.getLanes())));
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

  Values emitSequential(Iteration at, size_t depth, Values totals) {
    at.emitReadyNodes();
    if (depth == schedule.loops.size())
      return sums.emitBody(at, std::move(totals));
    int loop = schedule.loops[depth];
    int64_t lanes = loop == schedule.vectorLoop ? schedule.lanes : 1;
    int64_t size = kernel.loopSizes[loop], whole = size - size % lanes;
    auto run = [&](Value counter, int64_t width, Values carried) {
      return emitSequential(entered(at, loop, counter, width), depth + 1, std::move(carried));
    };
    Values results = emitFor(
        builder, index.integer(0), index.integer(whole), lanes,
        lanes == 1 ? totals : sums.getIdentities(lanes),
        [&](Value counter, Values carried) { return run(counter, lanes, std::move(carried)); });
    if (lanes == 1)
      return results;
    sums.foldLanes(totals, results);
    if (whole < size)
      sums.foldLanes(totals,
                     run(index.integer(whole), size - whole, sums.getIdentities(size - whole)));
    return totals;
  }

  ImplicitLocOpBuilder &builder;
  Arithmetic index;
  const Kernel &kernel;
  const StageSchedule &schedule;
  Value chunkBegin;
  int64_t chunk;
  size_t numParallel;
  Totals sums;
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
