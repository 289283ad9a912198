#ifndef AUTOPAR_LIB_IMPORT_SUPPORT_H
#define AUTOPAR_LIB_IMPORT_SUPPORT_H

// Errors, and builders that validate a file's shapes and types, since MLIR's builders do not.

#include "autopar/Dialect/Ops.h"
#include "autopar/Support/Error.h"

namespace autopar::importer {

using Dims = SmallVector<int64_t>;

/// Throws Error. A caller that knows the node catches it and adds the location.
[[noreturn]] void refuse(const Twine &reason);
inline void require(bool condition, const Twine &reason) {
  if (!condition)
    refuse(reason);
}

/// Quotes a name from the file, made printable and cut to length.
std::string cite(StringRef name);
/// The first few of `names`, cited.
std::string citeAll(ArrayRef<std::string> names);
/// Prints a shape as "[2, 3]".
std::string show(ArrayRef<int64_t> shape);
std::string show(Type type);

/// Bounds time and memory, which a few bytes of nested functions could otherwise make endless. A
/// step is an op, an operand, or `bytesPerStep` bytes.
class Budget {
public:
  static constexpr int64_t bytesPerStep = 256;
  /// `fileBytes` grows as external data is opened.
  explicit Budget(const int64_t &fileBytes) : fileBytes(fileBytes) {}
  void spend(int64_t steps);
  void spendBytes(int64_t bytes) { spend(1 + bytes / bytesPerStep); }
  bool isSpent() const { return spent > (1 << 20) + fileBytes / 16; }

private:
  const int64_t &fileBytes;
  int64_t spent = 0;
};

/// Refuses a negative size, and more dimensions or elements than a tensor may have.
void checkShape(ArrayRef<int64_t> shape);
/// Axes may count from the end.
int64_t toDim(int64_t axis, int64_t rank);
Dims toDims(ArrayRef<int64_t> axes, int64_t rank);
/// `shape` with `sizes` in place of one dimension.
Dims replaceDim(ArrayRef<int64_t> shape, int64_t dim, ArrayRef<int64_t> sizes);
void requireShape(const Tensor &x, ArrayRef<int64_t> shape, StringRef subject);
void requireElement(const Tensor &x, Type element);

/// NumPy's broadcasting: of two shapes, of a tensor to a shape, and of tensors of one element type
/// to each other.
Dims broadcastShapes(ArrayRef<int64_t> a, ArrayRef<int64_t> b);
Tensor stretch(const Tensor &x, ArrayRef<int64_t> shape);
Tensors unify(Tensors tensors);

Tensor concat(ArrayRef<Tensor> parts, int64_t dim);
/// The elements along `dim` that `index` names. Its dimensions take the place of that one.
Tensor take(const Tensor &x, int64_t dim, const Tensor &index);
Tensor moveLast(const Tensor &x, int64_t dim);
/// Repeats the result of a reduction along the `dims` that it removed from `shape`.
Tensor spread(const Tensor &reduced, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
int64_t countAlong(const Tensor &x, ArrayRef<int64_t> dims);
Tensor mean(const Tensor &x, ArrayRef<int64_t> dims);
/// Applies a composite reduction, such as ap.prod, whose further attributes follow `dims`.
template <typename Op, typename... Attributes>
Tensor reduceWith(const Tensor &x, ArrayRef<int64_t> dims, Attributes... attributes) {
  Dims shape = pick(x.shape(), otherDims(x.rank(), dims));
  return x.make<Op>(x.type().clone(shape), x, dims, attributes...);
}
/// The gradient at a bound goes to `x`.
Tensor atLeast(const Tensor &x, const Tensor &bound);
Tensor atMost(const Tensor &x, const Tensor &bound);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_SUPPORT_H
