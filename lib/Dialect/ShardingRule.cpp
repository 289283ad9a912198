#include "autopar/Dialect/ShardingRule.h"

#include "mlir/IR/Operation.h"

namespace autopar {

ShardingRule::ShardingRule(Operation *op)
    : numOperands(op->getNumOperands()),
      hasFloatResults(llvm::all_of(op->getResults(),
                                   [](Value result) { return elementOf(result).isFloat(); })) {
  for (Value value : op->getOperands())
    shapes.push_back(shapeOf(value));
  for (Value value : op->getResults())
    shapes.push_back(shapeOf(value));
}

void ShardingRule::addLinear(OperandSet operands) {
  if (hasFloatResults && !operands.empty())
    linearSets.push_back(std::move(operands));
}

DimLayout getDimLayout(const Layout &layout, const ShardingRule::Dims &dims) {
  if (dims.count == 1)
    return layout.dims[dims.first];
  return flatten(std::span(layout.dims).subspan(dims.first, dims.count));
}

ShardingRule::Assignment ShardingRule::getUnsharded() const {
  Assignment assignment;
  for (const Index &index : indices)
    assignment.indices.push_back(DimLayout::unsharded(llvm::product_of(getShape(index.front()))));
  return assignment;
}

bool ShardingRule::accepts(const Index &index, const DimLayout &layout) const {
  return llvm::all_of(index, [&](const Dims &dims) {
    return dims.count == 1 || unflatten(layout, getShape(dims)).has_value();
  });
}

std::optional<Sharding> ShardingRule::apply(const Assignment &assignment) const {
  Sharding sharding;
  for (ArrayRef<int64_t> shape : shapes)
    sharding.push_back(Layout::replicated(shape));
  auto results = MutableArrayRef(sharding).drop_front(numOperands);

  Axes used = assignment.pending;
  for (auto [index, layout] : llvm::zip_equal(indices, assignment.indices)) {
    if (!layout.isSplit())
      continue;
    Axes axes = layout.getAxes();
    if (overlap(used, axes))
      return std::nullopt;
    llvm::append_range(used, axes);
    for (const Dims &dims : index) {
      auto parts = dims.count == 1 ? std::vector{layout} : unflatten(layout, getShape(dims));
      if (!parts)
        return std::nullopt;
      llvm::copy(*parts, sharding[dims.tensor].dims.begin() + dims.first);
    }
    for (unsigned tensor = numOperands; tensor < shapes.size(); ++tensor) {
      if (llvm::any_of(index, [&](const Dims &dims) { return dims.tensor == tensor; }))
        continue;
      llvm::append_range(sharding[tensor].partial, axes);
      sharding[tensor].reduction = reduction;
    }
  }

  if (!assignment.pending.empty()) {
    if (!llvm::is_contained(linearSets, assignment.linear))
      return std::nullopt;
    for (unsigned number : assignment.linear)
      sharding[number].partial = normalize(assignment.pending);
    for (Layout &layout : results)
      llvm::append_range(layout.partial, assignment.pending);
  }
  for (Layout &layout : results)
    layout.partial = normalize(std::move(layout.partial));
  return sharding;
}

ShardingRule::Assignment ShardingRule::infer(const Sharding &sharding) const {
  Assignment assignment;
  for (const Index &index : indices)
    assignment.indices.push_back(getDimLayout(sharding[index.front().tensor], index.front()));
  for (unsigned number = 0; number < numOperands; ++number) {
    if (sharding[number].partial.empty())
      continue;
    assignment.pending = sharding[number].partial;
    assignment.linear.push_back(number);
  }
  return assignment;
}

std::string ShardingRule::str() const {
  SmallVector<SmallVector<std::string>> names;
  for (ArrayRef<int64_t> shape : shapes)
    names.emplace_back(shape.size(), "_");
  for (auto [number, index] : llvm::enumerate(indices))
    for (const Dims &dims : index)
      std::fill_n(names[dims.tensor].begin() + dims.first, dims.count,
                  number < 26 ? std::string(1, static_cast<char>('a' + number))
                              : "i" + std::to_string(number));

  auto tensors = llvm::to_vector(
      llvm::map_range(names, [](auto &dims) { return "(" + llvm::join(dims, ", ") + ")"; }));
  std::string text = llvm::join(ArrayRef(tensors).take_front(numOperands), ", ") + " -> " +
                     llvm::join(ArrayRef(tensors).drop_front(numOperands), ", ");
  if (reduction != Reduction::Sum)
    text += reduction == Reduction::Max ? " max" : " min";
  for (const OperandSet &set : linearSets)
    text += " linear(" +
            llvm::join(llvm::map_range(set, [](unsigned n) { return std::to_string(n); }), ", ") +
            ")";
  return StringRef(text).trim().str();
}

ShardingRule getElementwiseRule(Operation *op, ArrayRef<ShardingRule::OperandSet> linear,
                                std::optional<int64_t> unsharded) {
  ShardingRule rule(op);
  Value any = op->getNumOperands() > 0 ? op->getOperand(0) : op->getResult(0);
  for (int64_t dim = 0; dim < rankOf(any); ++dim) {
    if (dim == unsharded)
      continue;
    ShardingRule::Index index;
    for (unsigned tensor = 0; tensor < op->getNumOperands() + op->getNumResults(); ++tensor)
      index.push_back({tensor, dim});
    rule.addIndex(std::move(index));
  }
  for (const ShardingRule::OperandSet &operands : linear)
    rule.addLinear(operands);
  return rule;
}

} // namespace autopar
