// The block finds the k-th largest magnitude bit by bit, by counting. Each thread then takes a run
// of the row, and writes its positions after those of the runs before, so that they come out in
// order.

#include "Kernels.h"
#include "Team.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace autopar {

void emitTopK(ModuleOp module, StringRef symbol, int64_t rowLength, int64_t chosen) {
  ImplicitLocOpBuilder builder(module.getLoc(), module.getContext());
  Arithmetic b(builder, builder.getI64Type(), 1), word = b.of(builder.getI32Type());
  Values arguments = addKernelFunction(builder, module, symbol, 2, blockSize);
  Team team(builder, blockSize, getBlockNumber(builder, b.getElement()));
  auto add = [&](Value x, Value y) { return b.combine(Combiner::Sum, x, y); };
  auto count = [&](Value sum, Value flag) {
    return add(sum, b.make<arith::ExtUIOp>(b.getElement(), flag));
  };
  auto getAddress = [&](size_t argument, Type element, int64_t length, Value column) {
    Value base = arguments[argument];
    Value row = b.make<arith::MulIOp>(team.getNumber(), b.integer(length));
    return b.make<LLVM::GEPOp>(base.getType(), element, base, add(row, column));
  };
  // Magnitudes are ordered like their bits. All NaNs get the one key above infinity's.
  auto getKey = [&](Value column) {
    Type type = word.getElement();
    Value bits = b.make<LLVM::LoadOp>(type, getAddress(0, type, rowLength, column), 4);
    return word.combine(Combiner::Min, b.make<arith::AndIOp>(bits, word.integer(0x7fffffff)),
                        word.integer(0x7f800001));
  };
  Value zero = b.integer(0), length = b.integer(rowLength), k = b.integer(chosen);

  auto tryBit = [&](Value step, const Values &known) -> Values {
    Value trial =
        b.make<arith::OrIOp>(known[0], b.make<arith::ShRUIOp>(word.integer(1 << 30), step));
    Values reached =
        emitFor(builder, team.getMember(), length, blockSize, {zero},
                [&](Value column, const Values &sum) -> Values {
                  return {count(sum[0], word.compare(Predicate::Ge, getKey(column), trial))};
                });
    Value all = team.combine(b, Combiner::Sum, reached[0]);
    return {b.select(b.compare(Predicate::Ge, all, k), trial, known[0])};
  };
  Value threshold =
      emitFor(builder, word.integer(0), word.integer(31), 1, {word.integer(0)}, tryBit)[0];

  Value run = b.integer(llvm::divideCeilSigned(rowLength, blockSize));
  Value begin = b.make<arith::MulIOp>(team.getMember(), run);
  // Counts the run's keys above the threshold and at it, from `start` on.
  auto walk = [&](const Values &start,
                  function_ref<void(Value, Value, Value, const Values &)> visit) {
    return emitFor(builder, begin, b.combine(Combiner::Min, add(begin, run), length), 1, start,
                   [&](Value column, const Values &seen) -> Values {
                     Value key = getKey(column);
                     Value isAbove = word.compare(Predicate::Gt, key, threshold);
                     Value isTied = word.compare(Predicate::Eq, key, threshold);
                     visit(column, isAbove, isTied, seen);
                     return {count(seen[0], isAbove), count(seen[1], isTied)};
                   });
  };
  Values own = walk({zero, zero}, [](auto...) {});
  Value wantedTies = b.make<arith::SubIOp>(k, team.combine(b, Combiner::Sum, own[0]));
  walk({team.sumBefore(own[0]), team.sumBefore(own[1])}, [&](Value column, Value isAbove,
                                                             Value isTied, const Values &seen) {
    Value isWanted = b.make<arith::AndIOp>(isTied, b.compare(Predicate::Lt, seen[1], wantedTies));
    emitIf(builder, b.make<arith::OrIOp>(isAbove, isWanted), [&] {
      Value place = add(seen[0], b.combine(Combiner::Min, seen[1], wantedTies));
      LLVM::StoreOp::create(builder, column, getAddress(1, b.getElement(), chosen, place), 8);
    });
  });
}

} // namespace autopar
