#include "Iteration.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace autopar {

static bool isVector(Value value) { return isa<VectorType>(value.getType()); }

void Iteration::enter(int loop, Value counter, int64_t width) {
  counters[loop] = counter;
  if (width > 1) {
    vectorLoop = loop;
    lanes = width;
  }
}

Value Iteration::spread(Value value, int64_t width) const {
  if (width == 1 || isVector(value))
    return value;
  return vector::BroadcastOp::create(builder, VectorType::get({width}, value.getType()), value);
}

bool Iteration::isReady(const Linear &form) const {
  return llvm::all_of(form.loops, [&](const auto &term) { return counters[term.first]; }) &&
         llvm::all_of(form.nodes, [&](const auto &term) { return values[term.first]; });
}

void Iteration::emitReadyNodes() {
  for (auto [node, value] : llvm::zip_equal(stage.nodes, values))
    if (!value && isReady(node.index) &&
        llvm::all_of(node.operands, [&](NodeId operand) { return values[operand]; }))
      value = emit(node);
}

void Iteration::require(NodeId node) {
  if (values[node])
    return;
  for (NodeId operand : stage.nodes[node].operands)
    require(operand);
  for (auto [term, coefficient] : stage.nodes[node].index.nodes)
    require(term);
  values[node] = emit(stage.nodes[node]);
}

Value Iteration::evaluate(const Linear &form) {
  for (auto [term, coefficient] : form.nodes)
    require(term);
  return emitBase(form);
}

int64_t Iteration::getWidth(const Linear &form) const {
  bool varies = form.loops.contains(vectorLoop) ||
                llvm::any_of(form.nodes, [&](auto &term) { return isVector(values[term.first]); });
  return varies ? lanes : 1;
}

int64_t Iteration::getWidth(const Node &node) const {
  bool varies = llvm::any_of(node.operands, [&](NodeId input) { return isVector(values[input]); });
  if (varies)
    return lanes;
  bool isUniform =
      node.kind == Node::Kind::InRange && isAligned(node.index) && node.number % lanes == 0;
  return isUniform ? 1 : getWidth(node.index);
}

bool Iteration::isAligned(const Linear &form) const {
  auto keepsAlignment = [&](const auto &term) { return term.second % lanes == 0; };
  return !facts.empty() && isContiguous(form) && form.constant % lanes == 0 &&
         llvm::all_of(form.nodes, keepsAlignment) && llvm::all_of(form.loops, [&](auto &term) {
           return term.first == vectorLoop || keepsAlignment(term);
         });
}

bool Iteration::isContiguous(const Linear &form) const {
  return form.getCoefficient(vectorLoop) == 1 &&
         llvm::none_of(form.nodes, [&](auto &term) { return isVector(values[term.first]); });
}

static Value addProduct(const Arithmetic &b, Value sum, Value term, int64_t coefficient) {
  if (coefficient != 1)
    term = b.make<arith::MulIOp>(term, b.integer(coefficient));
  return b.make<arith::AddIOp>(sum, term);
}

Value Iteration::emitBase(const Linear &form) const {
  Arithmetic b(builder, builder.getI64Type(), 1);
  Value sum = b.integer(form.constant);
  for (auto [node, coefficient] : form.nodes)
    if (!isVector(values[node]))
      sum = addProduct(b, sum, values[node], coefficient);
  for (auto [loop, coefficient] : form.loops)
    sum = addProduct(b, sum, counters[loop], coefficient);
  return sum;
}

Value Iteration::emitIndex(const Linear &form, int64_t width) const {
  Arithmetic b(builder, builder.getI64Type(), width);
  Value sum = spread(emitBase(form), width);
  if (int64_t stride = form.getCoefficient(vectorLoop); stride != 0 && width > 1) {
    auto steps =
        DenseElementsAttr::get(cast<ShapedType>(sum.getType()), ArrayRef(dimRange(0, width)));
    sum = addProduct(b, sum, b.make<arith::ConstantOp>(steps), stride);
  }
  for (auto [node, coefficient] : form.nodes)
    if (isVector(values[node]))
      sum = addProduct(b, sum, values[node], coefficient);
  return sum;
}

Value Iteration::getAddress(Type memory, int64_t argument, Value offset) const {
  Value base = getArgument(argument);
  Type type = base.getType();
  if (auto offsets = dyn_cast<VectorType>(offset.getType()))
    type = offsets.clone(type);
  return LLVM::GEPOp::create(builder, type, getElementTypeOrSelf(memory), base, offset);
}

uint32_t Iteration::getAlignment(Type element, int64_t argument, const Linear &offset,
                                 int64_t width) const {
  uint64_t bytes = getByteWidth(element);
  if (facts.empty() || width == 1 || !isContiguous(offset))
    return bytes;
  // Its lowest bit is that of the greatest common divisor.
  uint64_t terms = offset.constant | width;
  for (auto [loop, coefficient] : offset.loops)
    terms |= loop == vectorLoop ? 0 : coefficient;
  for (auto [node, coefficient] : offset.nodes)
    terms |= coefficient;
  return llvm::MinAlign(terms * bytes, facts[argument].alignment);
}

Value Iteration::load(Type element, int64_t argument, const Linear &offset, NodeId guard,
                      int64_t width) const {
  Arithmetic b(builder, element, width);
  Type memory = b.getMemoryType();
  uint32_t alignment = getAlignment(element, argument, offset, width);
  bool contiguous = isContiguous(offset);
  if (width == 1 || (contiguous && guard == noNode) ||
      (contiguous && !facts.empty() && !isVector(values[guard]))) {
    // Where the guard is false any elements will do. It is the same in all lanes, so the tensor has
    // at least as many.
    Value index = emitBase(offset);
    if (guard != noNode)
      index = b.select(values[guard], index, Arithmetic(builder, index.getType(), 1).integer(0));
    auto plain =
        LLVM::LoadOp::create(builder, memory, getAddress(memory, argument, index), alignment);
    plain.setInvariant(!facts.empty() && facts[argument].isConstant);
    return b.fromMemory(plain);
  }

  Value address =
      getAddress(memory, argument, contiguous ? emitBase(offset) : emitIndex(offset, width));
  Value mask = guard == noNode ? b.of(builder.getI1Type()).constant(1) : get(guard);
  Value zeros = b.make<arith::ConstantOp>(builder.getZeroAttr(memory));
  return b.fromMemory(contiguous
                          ? b.make<LLVM::MaskedLoadOp>(memory, address, mask, zeros, alignment)
                          : b.make<LLVM::masked_gather>(memory, address, mask, zeros, alignment));
}

void Iteration::store(Type element, const Store &store, Value value) const {
  int64_t width = isVector(value) ? lanes : 1;
  Arithmetic b(builder, element, width);
  Value bits = b.toMemory(value);
  uint32_t alignment = getAlignment(element, store.argument, store.offset, width);
  bool contiguous = width == 1 || isContiguous(store.offset);
  Value address = getAddress(bits.getType(), store.argument,
                             contiguous ? emitBase(store.offset) : emitIndex(store.offset, width));
  if (contiguous && store.guard == noNode) {
    LLVM::StoreOp::create(builder, bits, address, alignment);
    return;
  }
  Value mask = store.guard == noNode ? b.of(builder.getI1Type()).constant(1) : get(store.guard);
  if (width == 1) {
    bits = vector::BroadcastOp::create(builder, VectorType::get({1}, bits.getType()), bits);
    mask = vector::BroadcastOp::create(builder, VectorType::get({1}, mask.getType()), mask);
  }
  if (contiguous)
    LLVM::MaskedStoreOp::create(builder, bits, address, mask, alignment);
  else
    LLVM::masked_scatter::create(builder, bits, address, mask, alignment);
}

Value Iteration::emit(const Node &node) const {
  int64_t width = getWidth(node);
  Arithmetic b(builder, node.type, width), index = b.of(builder.getI64Type());
  auto operands = llvm::map_to_vector(node.operands,
                                      [&](NodeId input) { return spread(values[input], width); });
  switch (node.kind) {
  case Node::Kind::Constant:
    return b.constant(cast<TypedAttr>(node.attribute));
  case Node::Kind::Index:
    return emitIndex(node.index, width);
  case Node::Kind::Load:
    return load(node.type, node.number, node.index,
                node.operands.empty() ? noNode : node.operands.front(), width);
  case Node::Kind::Parameter:
    return b.make<LLVM::LoadOp>(node.type, b.make<LLVM::GEPOp>(parameters.getType(), node.type,
                                                               parameters, b.integer(node.number)));
  case Node::Kind::InRange: {
    Value inside = b.make<arith::CmpIOp>(arith::CmpIPredicate::ult, emitIndex(node.index, width),
                                         index.integer(node.number));
    return operands.empty() ? inside : b.make<arith::AndIOp>(inside, operands.front());
  }
  case Node::Kind::Quotient:
    return b.make<arith::DivUIOp>(emitIndex(node.index, width), b.integer(node.number));
  case Node::Kind::Remainder:
    return b.make<arith::RemUIOp>(emitIndex(node.index, width), b.integer(node.number));
  case Node::Kind::Select:
    return b.select(operands[0], operands[1], operands[2]);
  case Node::Kind::Apply:
    break;
  }
  Arithmetic inputs = b.of(stage.nodes[node.operands.front()].type);
  if (auto random = dyn_cast<ap::PhiloxOp>(node.op); random && !facts.empty())
    return random.emitForThread(inputs, operands);
  return b.round(cast<ElementwiseOp>(node.op).emit(inputs, operands));
}

static bool hasVaryingNode(const Linear &form, const std::vector<bool> &varies) {
  return llvm::any_of(form.nodes, [&](const auto &term) { return varies[term.first]; });
}

std::vector<bool> findVarying(const Stage &stage, int loop) {
  std::vector<bool> varies;
  for (const Node &node : stage.nodes)
    varies.push_back(node.index.getCoefficient(loop) != 0 || hasVaryingNode(node.index, varies) ||
                     llvm::any_of(node.operands, [&](NodeId operand) { return varies[operand]; }));
  return varies;
}

double getVectorCost(const Stage &stage, int loop, int64_t lanes) {
  std::vector<bool> varies = findVarying(stage, loop);
  auto getAccessCost = [&](const Linear &form) {
    int64_t stride = form.getCoefficient(loop);
    return hasVaryingNode(form, varies) || (stride != 0 && stride != 1) ? 2 * lanes : 1;
  };
  int64_t cost = 0;
  for (const Node &node : stage.nodes)
    cost += node.kind == Node::Kind::Load ? getAccessCost(node.index) : 1;
  for (const Store &store : stage.stores)
    cost += store.kind == Store::Kind::Reduce ? 1 : 2 * getAccessCost(store.offset);
  return static_cast<double>(cost) / static_cast<double>(lanes);
}

bool mayReorder(const Stage &stage) {
  return llvm::all_of(stage.stores, [](const Store &store) {
    return store.kind == Store::Kind::Assign || store.kind == Store::Kind::Reduce;
  });
}

} // namespace autopar
