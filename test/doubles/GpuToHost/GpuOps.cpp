#include "Host.h"
#include "autopar/Support/Error.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace autopar::doubles {
namespace {

class KernelRewriter {
public:
  KernelRewriter(ModuleOp module, gpu::GPUFuncOp source)
      : module(module), source(source), builder(module.getLoc(), module.getContext()),
        word(builder.getI64Type()) {}

  HostKernel rewrite() {
    kernel.name = source.getName();
    kernel.blockSize = source.getKnownBlockSize().value().front();
    for (BlockArgument array : source.getWorkgroupAttributions()) {
      auto type = cast<MemRefType>(array.getType());
      starts[array] = kernel.sharedBytes;
      kernel.sharedBytes += type.getNumElements() * type.getElementTypeBitWidth() / 8;
    }
    source.getBody().walk([&](Operation *op) {
      if (!isa<gpu::GPUDialect, memref::MemRefDialect>(op->getDialect()))
        return;
      builder.setInsertionPoint(op);
      op->replaceAllUsesWith(replace(op));
      op->erase();
    });
    builder.setInsertionPointToEnd(module.getBody());
    auto function = func::FuncOp::create(builder, kernel.name, source.getFunctionType());
    if (StringRef byValue = LLVM::LLVMDialect::getByValAttrName(); source.getArgAttr(0, byValue))
      function.setArgAttr(0, byValue, source.getArgAttr(0, byValue));
    function.getBody().takeBody(source.getBody());
    function.front().eraseArguments(function.getNumArguments(), starts.size());
    return kernel;
  }

private:
  Value constant(int64_t value) { return arith::ConstantIntOp::create(builder, word, value); }
  Value widen(Value x) {
    if (x.getType().isIndex())
      return arith::IndexCastUIOp::create(builder, word, x);
    return arith::ExtUIOp::create(builder, word, x);
  }

  func::CallOp call(size_t hook, TypeRange results, ValueRange arguments) {
    std::string name = hookPrefix.str() + std::to_string(hook);
    if (!module.lookupSymbol(name)) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToEnd(module.getBody());
      func::FuncOp::create(builder, name, builder.getFunctionType(arguments.getTypes(), results))
          .setPrivate();
    }
    return func::CallOp::create(builder, name, results, arguments);
  }

  Value getIndex(size_t hook) {
    return arith::IndexCastUIOp::create(builder, builder.getIndexType(),
                                        call(hook, word, {}).getResult(0));
  }

  Value findShared(TypedValue<MemRefType> array, ValueRange indices, bool isStore) {
    MemRefType type = array.getType();
    return call(offsetof(Hooks, accessShared), LLVM::LLVMPointerType::get(builder.getContext()),
                {constant(starts.at(array)), widen(llvm::getSingleElement(indices)),
                 constant(type.getNumElements()), constant(type.getElementTypeBitWidth() / 8),
                 constant(isStore)})
        .getResult(0);
  }

  SmallVector<Value> replace(gpu::ShuffleOp op) {
    static_assert(static_cast<int>(gpu::ShuffleMode::XOR) == static_cast<int>(Shuffle::Xor) &&
                  static_cast<int>(gpu::ShuffleMode::UP) == static_cast<int>(Shuffle::Up) &&
                  static_cast<int>(gpu::ShuffleMode::IDX) == static_cast<int>(Shuffle::Index));
    Value both = call(offsetof(Hooks, shuffle), word,
                      {constant(++kernel.numMeetings), constant(static_cast<int>(op.getMode())),
                       widen(op.getValue()), widen(op.getOffset()), widen(op.getWidth())})
                     .getResult(0);
    return {arith::TruncIOp::create(builder, builder.getI32Type(), both),
            arith::TruncIOp::create(builder, builder.getI1Type(),
                                    arith::ShRUIOp::create(builder, both, constant(32)))};
  }

  SmallVector<Value> replace(Operation *op) {
    if (auto id = dyn_cast<gpu::ThreadIdOp>(op); id && id.getDimension() == gpu::Dimension::x)
      return {getIndex(offsetof(Hooks, getThread))};
    if (auto id = dyn_cast<gpu::BlockIdOp>(op); id && id.getDimension() == gpu::Dimension::x)
      return {getIndex(offsetof(Hooks, getBlock))};
    if (auto shuffle = dyn_cast<gpu::ShuffleOp>(op))
      return replace(shuffle);
    if (auto load = dyn_cast<memref::LoadOp>(op))
      return {LLVM::LoadOp::create(builder, load.getType(),
                                   findShared(load.getMemref(), load.getIndices(), false))};
    if (auto store = dyn_cast<memref::StoreOp>(op))
      LLVM::StoreOp::create(builder, store.getValue(),
                            findShared(store.getMemref(), store.getIndices(), true));
    else if (isa<gpu::BarrierOp>(op))
      call(offsetof(Hooks, barrier), {}, constant(++kernel.numMeetings));
    else if (isa<gpu::ReturnOp>(op))
      func::ReturnOp::create(builder);
    else
      throw Error("the host has nothing for " + op->getName().getStringRef().str());
    return {};
  }

  ModuleOp module;
  gpu::GPUFuncOp source;
  ImplicitLocOpBuilder builder;
  Type word;
  HostKernel kernel;
  /// The byte at which each workgroup array starts.
  DenseMap<Value, int64_t> starts;
};

} // namespace

std::vector<HostKernel> replaceGpuOps(ModuleOp module) {
  module.getContext()->loadDialect<func::FuncDialect>();
  module->removeAttr(gpu::GPUDialect::getContainerModuleAttrName());
  std::vector<HostKernel> kernels;
  for (auto sources : llvm::to_vector(module.getOps<gpu::GPUModuleOp>())) {
    for (auto source : sources.getOps<gpu::GPUFuncOp>())
      kernels.push_back(KernelRewriter(module, source).rewrite());
    sources.erase();
  }
  return kernels;
}

} // namespace autopar::doubles
