#include "Taps.h"

#include "autopar/Target/Executable/Writer.h"

#include <cmath>

namespace autopar {

void Expressions::number(Operation *op, DenseMap<Value, int> &numbers) {
  if (isa<dist::RedistributionOp, ap::AfterOp>(op)) {
    numbers[op->getResult(0)] = numbers.lookup(dist::getSource(op->getOperand(0)));
    return;
  }
  std::vector<const void *> key;
  DenseMap<Value, int> inner;
  auto addNumber = [&](int number) {
    key.push_back(reinterpret_cast<const void *>(static_cast<intptr_t>(number)));
  };
  op->walk<WalkOrder::PreOrder>([&](Operation *part) {
    key.push_back(part->getName().getAsOpaquePointer());
    key.push_back(part->getPropertiesAsAttribute().getAsOpaquePointer());
    for (Value operand : part->getOperands())
      addNumber(part == op ? numbers.lookup(dist::getSource(operand))
                           : inner.try_emplace(operand, inner.size()).first->second);
  });
  // A reinterpretation's value depends on the mesh.
  if (isa<dist::ReinterpretOp>(op))
    addNumber(++count);
  for (Value result : op->getResults()) {
    key.push_back(result.getType().getAsOpaquePointer());
    numbers[result] = known.try_emplace(key, ++count).first->second;
  }
}

Digest Taps::Tap::getTotal() const {
  Digest total;
  for (const auto &[digest, rank] : llvm::make_second_range(parts)) {
    total.sum += digest.sum;
    total.magnitude += digest.magnitude;
    total.special += digest.special;
  }
  return total;
}

/// The axes along which the ranks hold different results, although the layout says otherwise. A
/// ring's blocks differ along `sep`, and their gradients may also be partial sums over other axes.
static Axes findHiddenAxes(Operation *op, const DenseMap<Operation *, Axes> &hidden,
                           dist::Layouts &layouts) {
  Axes axes;
  for (OpOperand &operand : op->getOpOperands()) {
    llvm::append_range(axes, hidden.lookup(dist::getProducer(operand.get())));
    if (isa<dist::ReinterpretOp>(op)) {
      const Layout &taken = *layouts.getTaken(operand);
      llvm::append_range(axes, taken.getSplitAxes());
      llvm::append_range(axes, taken.partial);
    }
  }
  const Layout &given = *layouts.getGiven(op->getResult(0));
  llvm::erase_if(axes, [&](const Axis &axis) { return dist::uses(given, {axis}); });
  return normalize(std::move(axes));
}

void Taps::mark(ModuleOp module, Expressions &expressions) {
  dist::Layouts layouts(module);
  mesh = layouts.getMesh();
  numRanks = static_cast<int>(mesh.getNumRanks() / getGroupSize(dist::getTimeAxes(mesh)));
  DenseMap<Value, int> numbers;
  DenseMap<Operation *, Axes> hidden;
  for (Operation *op : dist::getLeafOps(*ap::findStep(module).getBody())) {
    expressions.number(op, numbers);
    if (Axes axes = op->getNumResults() > 0 ? findHiddenAxes(op, hidden, layouts) : Axes();
        !axes.empty()) {
      hidden[op] = std::move(axes);
      continue;
    }
    // Partial maxima do not add up; their reduction's result is seen instead.
    if (op->getNumResults() == 0 || isa<ap::ReadOp, ap::ConstantOp, ap::AfterOp>(op) ||
        layouts.getGiven(op->getResult(0))->reduction != Reduction::Sum)
      continue;
    dist::setNumber(op, dist::tapsName, std::ssize(taps));
    for (Value result : op->getResults())
      taps.push_back({numbers[result], op->getName().getStringRef(), op, *layouts.getGiven(result),
                      getDType(elementOf(result)),
                      llvm::map_to_vector(op->getOperands(),
                                          [&](Value x) { return numbers[dist::getSource(x)]; })});
  }
}

double readElement(const std::byte *elements, proto::DType dtype, int64_t index) {
  auto read = [&]<typename T>(T) {
    return static_cast<double>(reinterpret_cast<const T *>(elements)[index]);
  };
  switch (dtype) {
  case proto::F64:
    return read(double());
  case proto::F32:
    return read(float());
  case proto::I64:
    return read(int64_t());
  case proto::I32:
    return read(int32_t());
  case proto::I16:
    return read(int16_t());
  case proto::I8:
    return read(int8_t());
  case proto::U16:
    return read(uint16_t());
  case proto::U32:
    return read(uint32_t());
  case proto::U64:
    return read(uint64_t());
  default:
    return read(uint8_t());
  }
}

/// Between 1 and 2 in size, with either sign, so that an element in the wrong place shows.
static double getWeight(int64_t position) {
  uint64_t bits = (static_cast<uint64_t>(position) + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9;
  double size = 1 + static_cast<double>(bits >> 40) * 0x1p-24;
  return (bits >> 32 & 1) != 0 ? size : -size;
}

void Taps::observe(int rank, const proto::Tap &seen, const std::byte *elements) {
  Tap &tap = taps[seen.number()];
  int position = seen.micro_batch() * numRanks + rank;
  Shard shard = getShard(tap.layout, mesh, position);
  Digest digest;
  RunList(shard, shard, Shard::full(tap.layout.getShape()))
      .forEach([&](int64_t local, int64_t global, int64_t length) {
        for (int64_t i = 0; i < length; ++i) {
          double value = readElement(elements, tap.dtype, local + i),
                 weight = getWeight(global + i);
          // The lowest number, with which models mask, would drown all others.
          if (!(std::abs(value) < 1e30)) {
            digest.special += weight;
            continue;
          }
          digest.sum += value * weight;
          digest.magnitude += std::abs(value * weight);
        }
      });
  std::vector<int64_t> addend;
  for (const Axis &axis : tap.layout.partial)
    addend.push_back(mesh.getCoordinate(position, axis));
  std::scoped_lock lock(mutex);
  auto &[first, firstRank] = tap.parts.try_emplace({shard, addend}, digest, rank).first->second;
  double spread = std::abs(first.sum - digest.sum) + std::abs(first.special - digest.special);
  if (spread > tap.spread)
    std::tie(tap.spread, tap.spreadRanks) =
        std::pair(spread, std::pair(std::min(firstRank, rank), std::max(firstRank, rank)));
}

} // namespace autopar
