#include "Matrices.h"

namespace autopar {

Matrices::Matrices(ap::DotOp op) : letters(op.getLetters()) {
  auto has = [&](unsigned tensor, char letter) {
    return llvm::is_contained(letters[tensor], letter);
  };
  for (char letter : letters[2])
    (has(0, letter) && has(1, letter) ? batch : has(0, letter) ? m : n) += letter;
  for (char letter : letters[0])
    if (!has(2, letter))
      k += letter;
  for (char letter : letters[0] + letters[1])
    sizes[letter] = op.getSize(letter);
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

} // namespace autopar
