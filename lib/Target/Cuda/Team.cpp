#include "Team.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace autopar {

void emitIf(ImplicitLocOpBuilder &builder, Value condition, function_ref<void()> body) {
  OpBuilder::InsertionGuard guard(builder);
  if (condition)
    builder.setInsertionPointToStart(scf::IfOp::create(builder, condition, false).thenBlock());
  body();
}

Values addKernelFunction(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol,
                         size_t numArguments, int64_t threads) {
  if (module.getBody()->empty()) {
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(), builder.getUnitAttr());
    builder.setInsertionPointToEnd(module.getBody());
    gpu::GPUModuleOp::create(builder, "kernels");
  }
  builder.setInsertionPointToEnd(cast<gpu::GPUModuleOp>(module.getBody()->front()).getBody());
  SmallVector<Type> pointers(numArguments, LLVM::LLVMPointerType::get(builder.getContext()));
  auto function = gpu::GPUFuncOp::create(builder, symbol, builder.getFunctionType(pointers, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
  function.setKnownBlockSize(ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  builder.setInsertionPointToStart(&function.front());
  builder.setInsertionPoint(gpu::ReturnOp::create(builder));
  return Values(function.getArguments());
}

Value addPackedKernelFunction(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol,
                              int64_t numAddresses, int64_t threads) {
  Value array = addKernelFunction(builder, module, symbol, 1, threads).front();
  auto function = cast<gpu::GPUFuncOp>(builder.getBlock()->getParentOp());
  function.setArgAttr(0, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(builder.getI64Type(), numAddresses)));
  return array;
}

Value getBlockNumber(ImplicitLocOpBuilder &builder, Type counter) {
  return arith::IndexCastUIOp::create(builder, counter,
                                      gpu::BlockIdOp::create(builder, gpu::Dimension::x));
}

Team::Team(ImplicitLocOpBuilder &builder, int64_t size, Value block)
    : builder(builder), index(builder, block.getType(), 1),
      function(builder.getBlock()->getParent()->getParentOfType<gpu::GPUFuncOp>()), size(size),
      threads(cast<gpu::GPUFuncOp>(function).getKnownBlockSizeAttr()[0]), block(block) {
  thread = index.make<arith::IndexCastUIOp>(block.getType(),
                                            index.make<gpu::ThreadIdOp>(gpu::Dimension::x));
  member = index.make<arith::RemUIOp>(thread, index.integer(size));
  number =
      index.make<arith::AddIOp>(index.make<arith::MulIOp>(block, index.integer(threads / size)),
                                index.make<arith::DivUIOp>(thread, index.integer(size)));
}

Value Team::widen(Value counter) const {
  return counter.getType().isInteger(64)
             ? counter
             : index.make<arith::ExtUIOp>(builder.getI64Type(), counter);
}

void Team::enter(Iteration &at, const Kernel &kernel, ArrayRef<int> loops, const TeamStage &stage,
                 Value step) const {
  for (int loop : llvm::reverse(loops)) {
    int64_t lanes = loop == stage.vectorLoop ? stage.lanes : 1;
    Value radix = index.integer(kernel.loopSizes[loop] / lanes);
    Value digit = loop == loops.front() ? step : index.make<arith::RemUIOp>(step, radix);
    step = index.make<arith::DivUIOp>(step, radix);
    at.enter(loop, widen(index.make<arith::MulIOp>(digit, index.integer(lanes))), lanes);
  }
}

void Team::wait() const { gpu::BarrierOp::create(builder); }

/// The bits of a scalar, widened to an integer of `width`.
static Value toBits(const Arithmetic &b, Value x, unsigned width) {
  ImplicitLocOpBuilder &builder = b.getBuilder();
  Type own = builder.getIntegerType(x.getType().getIntOrFloatBitWidth());
  x = builder.createOrFold<arith::BitcastOp>(own, x);
  return own.isInteger(width) ? x : b.make<arith::ExtUIOp>(builder.getIntegerType(width), x);
}

static Value fromBits(const Arithmetic &b, Value bits) {
  Type type = b.getRegisterType(),
       own = b.getBuilder().getIntegerType(type.getIntOrFloatBitWidth());
  if (bits.getType() != own)
    bits = b.make<arith::TruncIOp>(own, bits);
  return b.getBuilder().createOrFold<arith::BitcastOp>(type, bits);
}

Value Team::combineInWarp(const Arithmetic &b, Combiner combiner, Value x, int64_t width) const {
  Arithmetic wide = b.of(builder.getI64Type());
  for (int32_t distance = 1; distance < width; distance *= 2) {
    auto exchange = [&](Value word) {
      return gpu::ShuffleOp::create(builder, word, distance, warpSize, gpu::ShuffleMode::XOR)
          .getShuffleResult();
    };
    Value other;
    if (x.getType().getIntOrFloatBitWidth() <= 32) {
      other = exchange(toBits(b, x, 32));
    } else {
      auto exchangeLow = [&](Value bits) {
        return toBits(b, exchange(b.make<arith::TruncIOp>(builder.getI32Type(), bits)), 64);
      };
      Value bits = toBits(b, x, 64), half = wide.integer(32), low = exchangeLow(bits);
      Value high = exchangeLow(b.make<arith::ShRUIOp>(bits, half));
      other = b.make<arith::OrIOp>(low, b.make<arith::ShLIOp>(high, half));
    }
    x = b.combine(combiner, x, fromBits(b, other));
  }
  return x;
}

Value Team::getShared(unsigned width, int64_t count) const {
  auto own = cast<gpu::GPUFuncOp>(function);
  auto type =
      MemRefType::get({threads * count}, builder.getIntegerType(width), MemRefLayoutAttrInterface(),
                      builder.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup));
  for (BlockArgument array : own.getWorkgroupAttributions())
    if (array.getType() == type)
      return array;
  return own.addWorkgroupAttribution(type, builder.getLoc());
}

void Team::share(Value array, Value bits, Value slot) const {
  memref::StoreOp::create(builder, bits, array,
                          index.make<arith::IndexCastUIOp>(builder.getIndexType(), slot));
}

Value Team::fetch(Value array, Value slot) const {
  return memref::LoadOp::create(builder, array,
                                index.make<arith::IndexCastUIOp>(builder.getIndexType(), slot));
}

Value Team::combine(const Arithmetic &b, Combiner combiner, Value x) {
  x = combineInWarp(b, combiner, x, std::min(size, warpSize));
  if (size <= warpSize)
    return x;
  // Each warp then combines the totals of all warps.
  int64_t warps = size / warpSize;
  share(getShared(), toBits(b, x, 64), member);
  wait();
  Value warp = index.make<arith::RemUIOp>(member, index.integer(warps));
  x = fromBits(b, fetch(getShared(), index.make<arith::MulIOp>(warp, index.integer(warpSize))));
  wait();
  return combineInWarp(b, combiner, x, warps);
}

Value Team::sumBefore(Value x) {
  Arithmetic b = index.of(builder.getI64Type());
  share(getShared(), x, member);
  wait();
  Values sum =
      emitFor(builder, index.integer(0), member, 1, {b.integer(0)},
              [&](Value earlier, const Values &carried) -> Values {
                return {b.combine(Combiner::Sum, carried.front(), fetch(getShared(), earlier))};
              });
  wait();
  return sum.front();
}

void Team::combineTeams(const Arithmetic &b, Combiner combiner, Value lanes,
                        function_ref<void(Value, Value)> take) {
  auto vector = dyn_cast<VectorType>(lanes.getType());
  int64_t count = vector ? vector.getNumElements() : 1, length = size * count;
  unsigned width = std::max(b.getRegisterType().getIntOrFloatBitWidth(), 32U);
  Value array = getShared(width, count);
  Value first = index.make<arith::MulIOp>(thread, index.integer(count));
  for (int64_t lane = 0; lane < count; ++lane)
    share(array, toBits(b, vector ? b.make<vector::ExtractOp>(lanes, lane) : lanes, width),
          index.make<arith::AddIOp>(first, index.integer(lane)));
  wait();
  emitFor(builder, thread, index.integer(length), threads, {}, [&](Value position, const Values &) {
    Values total = emitFor(
        builder, position, index.integer(threads * count), length,
        {b.constant(getIdentity(combiner))}, [&](Value slot, const Values &carried) -> Values {
          return {b.combine(combiner, carried.front(), fromBits(b, fetch(array, slot)))};
        });
    take(position, total.front());
    return Values();
  });
  wait();
}

} // namespace autopar
