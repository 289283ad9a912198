#include "Team.h"

#include "Launches.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace autopar {

void emitIf(ImplicitLocOpBuilder &builder, Value condition, function_ref<void()> body) {
  OpBuilder::InsertionGuard guard(builder);
  if (condition)
    builder.setInsertionPointToStart(scf::IfOp::create(builder, condition, false).thenBlock());
  body();
}

Team::Team(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol, size_t numArguments,
           int64_t threads, int64_t size, Type counter)
    : builder(builder), index(builder, counter, 1), size(size) {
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
  body = &function.front();
  builder.setInsertionPointToStart(body);
  builder.setInsertionPoint(gpu::ReturnOp::create(builder));

  auto narrow = [&](Value id) { return index.make<arith::IndexCastUIOp>(counter, id); };
  Value thread = narrow(index.make<gpu::ThreadIdOp>(gpu::Dimension::x));
  Value block = narrow(index.make<gpu::BlockIdOp>(gpu::Dimension::x));
  member = index.make<arith::RemUIOp>(thread, index.integer(size));
  number =
      index.make<arith::AddIOp>(index.make<arith::MulIOp>(block, index.integer(threads / size)),
                                index.make<arith::DivUIOp>(thread, index.integer(size)));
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

Value Team::getShared() {
  if (!shared)
    shared = cast<gpu::GPUFuncOp>(body->getParentOp())
                 .addWorkgroupAttribution(
                     MemRefType::get(
                         {size}, builder.getI64Type(), MemRefLayoutAttrInterface(),
                         builder.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)),
                     builder.getLoc());
  return shared;
}

void Team::share(Value bits, Value slot) {
  memref::StoreOp::create(builder, bits, getShared(),
                          index.make<arith::IndexCastUIOp>(builder.getIndexType(), slot));
  wait();
}

Value Team::getShared(Value slot) {
  return memref::LoadOp::create(builder, getShared(),
                                index.make<arith::IndexCastUIOp>(builder.getIndexType(), slot));
}

Value Team::combine(const Arithmetic &b, Combiner combiner, Value x) {
  x = combineInWarp(b, combiner, x, std::min(size, warpSize));
  if (size <= warpSize)
    return x;
  // Each warp then combines the totals of all warps.
  int64_t warps = size / warpSize;
  share(toBits(b, x, 64), member);
  Value warp = index.make<arith::RemUIOp>(member, index.integer(warps));
  x = fromBits(b, getShared(index.make<arith::MulIOp>(warp, index.integer(warpSize))));
  wait();
  return combineInWarp(b, combiner, x, warps);
}

Value Team::sumBefore(Value x) {
  Arithmetic b = index.of(builder.getI64Type());
  share(x, member);
  Values sum = emitFor(builder, index.integer(0), member, 1, {b.integer(0)},
                       [&](Value earlier, const Values &carried) -> Values {
                         return {b.combine(Combiner::Sum, carried.front(), getShared(earlier))};
                       });
  wait();
  return sum.front();
}

} // namespace autopar
