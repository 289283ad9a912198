#include "autopar/Dialect/Matrices.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace autopar {

std::array<std::string, 3> splitEquation(StringRef equation) {
  auto [operands, result] = equation.split("->");
  auto [lhs, rest] = operands.split(',');
  return {lhs.trim().str(), rest.split(',').first.trim().str(), result.trim().str()};
}

Matrices::Matrices(StringRef equation, Value lhs, Value rhs) : letters(splitEquation(equation)) {
  auto has = [&](unsigned tensor, char letter) {
    return llvm::is_contained(letters[tensor], letter);
  };
  for (char letter : letters[2])
    (has(0, letter) && has(1, letter) ? batch : has(0, letter) ? m : n) += letter;
  for (char letter : letters[0])
    if (!has(2, letter))
      k += letter;
  for (auto [own, operand] : llvm::zip(letters, std::array{lhs, rhs}))
    for (auto [letter, size] : llvm::zip(own, shapeOf(operand)))
      sizes[letter] = size;
}

std::pair<StringRef, StringRef> Matrices::getSides(unsigned tensor) const {
  return {tensor == 1 ? k : m, tensor == 0 ? k : n};
}

std::string Matrices::getOrder(unsigned tensor) const {
  auto [rows, columns] = getSides(tensor);
  return (batch + rows + columns).str();
}

int64_t Matrices::getSize(StringRef group) const {
  return llvm::product_of(llvm::map_range(group, [&](char letter) { return sizes.at(letter); }));
}

std::optional<SmallVector<int64_t>> Matrices::getStrides(unsigned tensor,
                                                         ArrayRef<int64_t> strides) const {
  auto strideOf = [&](char letter) { return strides[letters[tensor].find(letter)]; };
  // The one stride that steps through all of a group: 1 if it has one element, 0 if there is none.
  auto merge = [&](StringRef group) -> int64_t {
    int64_t stride = 1, extent = 1;
    for (char letter : llvm::reverse(group)) {
      if (sizes.at(letter) == 1)
        continue;
      if (extent == 1)
        stride = strideOf(letter);
      else if (strideOf(letter) != stride * extent)
        return 0;
      extent *= sizes.at(letter);
    }
    return stride;
  };

  auto [rows, columns] = getSides(tensor);
  int64_t rowStride = merge(rows), columnStride = merge(columns);
  if (!(columnStride == 1 && rowStride >= getSize(columns)) &&
      !(rowStride == 1 && columnStride >= getSize(rows)))
    return std::nullopt;
  SmallVector<int64_t> result(llvm::map_range(batch, strideOf));
  result.append({rowStride, columnStride});
  return result;
}

Work Matrices::getWork() const {
  auto count = [&](StringRef group) { return static_cast<double>(getSize(group)); };
  return {count(batch), count(m), count(n), count(k)};
}

/// cuBLASLt keeps partial results there, so a small matmul has no use for much.
int64_t Matrices::getWorkspaceBytes() const {
  Work work = getWork();
  return static_cast<int64_t>(std::min(64 * work.m * work.n, 0x1p25));
}

// ap.dot as a library op

Work ap::DotOp::getWork() { return Matrices(*this).getWork(); }

int64_t ap::DotOp::getWorkspaceBytes(const Target &target) {
  return target.isGpu ? Matrices(*this).getWorkspaceBytes() : 0;
}

bool ap::DotOp::acceptsStrides(unsigned operand, ArrayRef<int64_t> strides) {
  return operand < 2 && Matrices(*this).getStrides(operand, strides).has_value();
}

/// cuBLASLt adds a bias to one matrix whose columns are the result's last dimension.
bool ap::DotOp::takesBias(const Target &target) {
  Matrices matrices(*this);
  return target.isGpu && isPlain() && matrices.batch.empty() && matrices.n.size() == 1 &&
         !matrices.m.empty() && getLetters()[2] == matrices.getOrder(2);
}

Operation *ap::DotOp::arrange(function_ref<bool(OpOperand &)> isAccepted) {
  Matrices matrices(*this);
  std::array<std::string, 3> given = getLetters(), letters = given;
  std::array<Value, 3> tensors{getLhs(), getRhs(), getResult()};
  for (unsigned number : {0, 1, 2})
    if (!matrices.getStrides(number, computeStrides(shapeOf(tensors[number]))) &&
        (number == 2 || !isAccepted((*this)->getOpOperand(number))))
      letters[number] = matrices.getOrder(number);
  if (letters == given)
    return *this;

  TensorBuilder builder(*this, *this);
  auto reorder = [&](Value x, StringRef from, StringRef to) -> Value {
    auto place = [&](char letter) { return static_cast<int64_t>(from.find(letter)); };
    return from == to ? x : Tensor(builder, x).transpose(llvm::map_to_vector(to, place));
  };
  Value lhs = reorder(getLhs(), given[0], letters[0]),
        rhs = reorder(getRhs(), given[1], letters[1]);
  auto shape = llvm::map_to_vector(letters[2], [&](char letter) { return getSize(letter); });
  SmallVector<Value> extras(getExtras());
  if (getAddend())
    extras.back() = reorder(getAddend(), given[2], letters[2]);
  std::string masked = getMask() ? "," + getMaskLetters() : "";
  auto arranged =
      DotOp::create(builder, getType().clone(shape),
                    letters[0] + "," + letters[1] + masked + "->" + letters[2], lhs, rhs, extras);
  getResult().replaceAllUsesWith(reorder(arranged, letters[2], given[2]));
  erase();
  return arranged;
}

} // namespace autopar
