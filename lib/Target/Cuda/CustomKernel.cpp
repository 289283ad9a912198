#include "CustomKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace autopar {

KernelIndex KernelIndex::operator+(Value other) const {
  return {*b, b->make<arith::AddIOp>(value, other)};
}

KernelIndex KernelIndex::operator-(Value other) const {
  return {*b, b->make<arith::SubIOp>(value, other)};
}

KernelIndex KernelIndex::operator*(int64_t number) const {
  return {*b, b->make<arith::MulIOp>(value, b->integer(number))};
}

KernelIndex KernelIndex::operator/(int64_t number) const {
  return {*b, b->make<arith::DivUIOp>(value, b->integer(number))};
}

KernelIndex KernelIndex::operator%(int64_t number) const {
  return {*b, b->make<arith::RemUIOp>(value, b->integer(number))};
}

Value KernelIndex::isBelow(Value end) const {
  return b->make<arith::CmpIOp>(arith::CmpIPredicate::ult, value, end);
}

int64_t CustomKernel::getNumThreads() const {
  return std::min(blockSize, llvm::divideCeilSigned(tasks * team, warpSize) * warpSize);
}

int64_t CustomKernel::getNumBlocks() const {
  // About twice what the largest GPUs run at once.
  constexpr int64_t mostBlocks = 2048;
  return std::min(llvm::divideCeilSigned(tasks * team, getNumThreads()), mostBlocks);
}

CustomKernelBuilder::CustomKernelBuilder(ModuleOp module, StringRef symbol,
                                         const CustomKernel &kernel, ArrayRef<ArgumentFacts> facts)
    : builder(module.getLoc(), module.getContext()), index(builder, builder.getI64Type(), 1),
      arguments(addKernelFunction(builder, module, symbol, facts.size(), kernel.getNumThreads())),
      team(builder, kernel.team, getBlockNumber(builder, index.getElement())),
      numTeams(kernel.getNumBlocks() * kernel.getNumThreads() / kernel.team), facts(facts) {
  // Without this bound, ptxas spills a few registers where that fits another block on an SM.
  builder.getBlock()->getParentOp()->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                                             builder.getI32IntegerAttr(1));
}

KernelIndex CustomKernelBuilder::getAddress(size_t argument) const {
  return wrap(index.make<LLVM::PtrToIntOp>(index.getElement(), arguments[argument]));
}

/// The address of an access, and its alignment.
static std::pair<Value, uint32_t> locateLanes(const Arithmetic &b, Value base, int64_t alignment,
                                              Value offset) {
  auto vector = dyn_cast<VectorType>(b.getMemoryType());
  int64_t bytes = getByteWidth(b.getElement()) * (vector ? vector.getNumElements() : 1);
  return {
      b.make<LLVM::GEPOp>(base.getType(), getElementTypeOrSelf(b.getMemoryType()), base, offset),
      llvm::MinAlign(bytes, alignment)};
}

Value CustomKernelBuilder::load(const Arithmetic &b, size_t argument, Value offset) const {
  auto [address, alignment] =
      locateLanes(b, arguments[argument], facts[argument].alignment, offset);
  auto plain = LLVM::LoadOp::create(b.getBuilder(), b.getMemoryType(), address, alignment);
  plain.setInvariant(facts[argument].isConstant);
  return b.fromMemory(plain);
}

void CustomKernelBuilder::store(const Arithmetic &b, size_t argument, Value offset,
                                Value value) const {
  auto [address, alignment] =
      locateLanes(b, arguments[argument], facts[argument].alignment, offset);
  LLVM::StoreOp::create(b.getBuilder(), b.toMemory(value), address, alignment);
}

KernelIndex CustomKernelBuilder::loadWord(size_t argument, Value offset) const {
  Arithmetic word = index.of(index.getBuilder().getI32Type());
  return wrap(word.convert(load(word, argument, offset), index.getElement()));
}

void CustomKernelBuilder::storeWord(size_t argument, Value offset, Value value) const {
  Arithmetic word = index.of(index.getBuilder().getI32Type());
  store(word, argument, offset, index.convert(value, word.getElement()));
}

void CustomKernelBuilder::forEachTask(Value count, function_ref<void(KernelIndex)> body) {
  emitFor(builder, team.getNumber(), count, numTeams, {}, [&](Value task, const Values &) {
    body(wrap(task));
    return Values();
  });
}

Value CustomKernelBuilder::fold(Value begin, Value end, int64_t step, Value initial,
                                function_ref<Value(KernelIndex, Value)> body) {
  return emitFor(builder, begin, end, step, {initial},
                 [&](Value counter, const Values &carried) -> Values {
                   return {body(wrap(counter), carried.front())};
                 })
      .front();
}

Value CustomKernelBuilder::computeIf(Value condition, Value otherwise, function_ref<Value()> body) {
  auto branch = scf::IfOp::create(builder, otherwise.getType(), condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(builder, body());
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, otherwise);
  return branch.getResult(0);
}

} // namespace autopar
