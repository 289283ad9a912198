#include "autopar/Dialect/Body.h"

#include "autopar/Dialect/Interfaces.h"

namespace autopar {

int64_t Linear::getCoefficient(int loop) const {
  auto term = loops.find(loop);
  return term == loops.end() ? 0 : term->second;
}

// Forms also hold the program's own i64 arithmetic, which wraps.
static int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

static int64_t wrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

static void addTerms(std::map<int, int64_t> &to, const std::map<int, int64_t> &terms,
                     int64_t factor) {
  for (auto [key, coefficient] : terms) {
    int64_t &total = to[key];
    total = wrappingAdd(total, wrappingMul(coefficient, factor));
    if (total == 0)
      to.erase(key);
  }
}

Linear operator+(Linear a, const Linear &b) {
  a.constant = wrappingAdd(a.constant, b.constant);
  addTerms(a.loops, b.loops, 1);
  addTerms(a.nodes, b.nodes, 1);
  return a;
}

Linear operator*(const Linear &a, int64_t factor) {
  Linear product{wrappingMul(a.constant, factor)};
  addTerms(product.loops, a.loops, factor);
  addTerms(product.nodes, a.nodes, factor);
  return product;
}

Linear getOffset(ArrayRef<Linear> coordinates, ArrayRef<int64_t> shape) {
  Linear offset;
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, shape))
    offset = offset * size + coordinate;
  return offset;
}

NodeId BodyBuilder::add(Node node) {
  NodeKey key{node.kind,   node.type.getAsOpaquePointer(),      node.operands, node.index,
              node.number, node.attribute.getAsOpaquePointer(), node.op};
  auto [entry, isNew] = unique.try_emplace(std::move(key), static_cast<NodeId>(nodes.size()));
  if (isNew)
    nodes.push_back(std::move(node));
  return entry->second;
}

NodeId BodyBuilder::evaluate(Value value, const Position &position) {
  // Wherever the guard holds, the coordinate on a dimension of size 1 is 0.
  Position at = position;
  for (auto [coordinate, size] : llvm::zip_equal(at.coordinates, shapeOf(value)))
    if (size == 1)
      coordinate = {};

  std::pair<const void *, Position> key{value.getImpl(), at};
  if (auto entry = known.find(key); entry != known.end())
    return entry->second;
  NodeId node = isInMemory(value) ? load(value, getOffset(at.coordinates, shapeOf(value)), at.guard)
                                  : cast<FusibleOp>(value.getDefiningOp()).lower(*this, at);
  known.emplace(std::move(key), node);
  return node;
}

static std::vector<NodeId> optionalOperand(NodeId node) {
  return node == noNode ? std::vector<NodeId>() : std::vector{node};
}

NodeId BodyBuilder::load(Value value, const Linear &offset, NodeId guard) {
  if (offset.nodes.empty())
    if (auto [least, greatest] = getBounds(offset); least >= 0 && greatest < sizeOf(value))
      guard = noNode;
  return add(
      {Node::Kind::Load, elementOf(value), optionalOperand(guard), offset, arguments.at(value)});
}

NodeId BodyBuilder::constant(TypedAttr value) {
  return add({.kind = Node::Kind::Constant, .type = value.getType(), .attribute = value});
}

NodeId BodyBuilder::parameter(MLIRContext *context, int64_t value) {
  parameters.push_back(value);
  return add({.kind = Node::Kind::Parameter,
              .type = IntegerType::get(context, 64),
              .number = std::ssize(parameters) - 1});
}

NodeId BodyBuilder::index(MLIRContext *context, const Linear &value) {
  return add({Node::Kind::Index, IntegerType::get(context, 64), {}, value});
}

NodeId BodyBuilder::narrow(MLIRContext *context, NodeId guard, const Linear &coordinate,
                           int64_t size) {
  if (coordinate.nodes.empty())
    if (auto [least, greatest] = getBounds(coordinate); least >= 0 && greatest < size)
      return guard;
  return add({Node::Kind::InRange, IntegerType::get(context, 1), optionalOperand(guard), coordinate,
              size});
}

NodeId BodyBuilder::select(NodeId condition, NodeId onTrue, NodeId onFalse) {
  if (condition == noNode)
    return onTrue;
  return add({Node::Kind::Select, nodes[onTrue].type, {condition, onTrue, onFalse}});
}

NodeId BodyBuilder::zeroUnless(NodeId condition, NodeId value) {
  return select(condition, value, constant(getScalarAttr(nodes[value].type, 0)));
}

NodeId BodyBuilder::apply(Operation *op, std::vector<NodeId> operands, Attribute variant) {
  return add({.kind = Node::Kind::Apply,
              .type = elementOf(op->getResult(0)),
              .operands = std::move(operands),
              .attribute = variant,
              .op = op});
}

Linear BodyBuilder::toLinear(NodeId id) const {
  const Node &node = nodes[id];
  if (node.kind == Node::Kind::Index)
    return node.index;
  if (node.kind == Node::Kind::Constant)
    return {cast<IntegerAttr>(node.attribute).getInt()};
  return {.nodes = {{id, 1}}};
}

std::pair<int64_t, int64_t> BodyBuilder::getBounds(const Linear &form) const {
  int64_t least = form.constant, greatest = form.constant;
  for (auto [loop, coefficient] : form.loops) {
    int64_t reach = 0;
    int64_t &bound = coefficient < 0 ? least : greatest;
    if (llvm::MulOverflow(coefficient, loopSizes[loop] - 1, reach) ||
        llvm::AddOverflow(bound, reach, bound))
      return {INT64_MIN, INT64_MAX};
  }
  return {least, greatest};
}

/// The terms that the divisor divides form the quotient, provided that the others stay within
/// [0, divisor). With i < 4 and j < 6, (6i + j) / 6 is i. (6i + j) / 3 asks to split j into 2 x 3.
std::pair<Linear, Linear> BodyBuilder::divide(MLIRContext *context, const Linear &form,
                                              int64_t divisor) {
  Linear quotient{llvm::divideFloorSigned(form.constant, divisor)};
  Linear remainder{llvm::mod(form.constant, divisor)};
  for (auto terms : {&Linear::loops, &Linear::nodes})
    for (auto [key, coefficient] : form.*terms) {
      if (coefficient % divisor == 0)
        (quotient.*terms)[key] = coefficient / divisor;
      else
        (remainder.*terms)[key] = coefficient;
    }
  if (remainder.nodes.empty()) {
    if (auto [least, greatest] = getBounds(remainder); least >= 0 && greatest < divisor)
      return {quotient, remainder};
    for (auto [loop, coefficient] : remainder.loops) {
      int64_t inner = std::abs(divisor / coefficient);
      if (!wantedSplit && divisor % coefficient == 0 && loopSizes[loop] > inner &&
          loopSizes[loop] % inner == 0)
        wantedSplit = {loop, inner};
    }
  }
  auto part = [&](Node::Kind kind) {
    return toLinear(add({kind, IntegerType::get(context, 64), {}, form, divisor}));
  };
  return {part(Node::Kind::Quotient), part(Node::Kind::Remainder)};
}

std::vector<Linear> BodyBuilder::getCoordinates(MLIRContext *context, Linear offset,
                                                ArrayRef<int64_t> shape) {
  std::vector<Linear> coordinates(shape.size());
  size_t major = llvm::find_if(shape, [](int64_t size) { return size != 1; }) - shape.begin();
  if (major == shape.size())
    return coordinates;
  for (size_t dim = shape.size() - 1; dim > major; --dim)
    std::tie(offset, coordinates[dim]) = divide(context, offset, shape[dim]);
  coordinates[major] = std::move(offset);
  return coordinates;
}

} // namespace autopar
