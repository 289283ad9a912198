#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_SHAPES_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_SHAPES_H

// Formulas that rearrange, cut, join or extend tensors.

#include "Import/Array.h"

namespace autopar::importer {

/// A size of -1 is inferred. One of 0 is the input's, unless `keepsZeros`.
Tensor reshapeTo(const Tensor &x, ArrayRef<int64_t> asked, bool keepsZeros = false);
Tensor permute(const Tensor &x, ArrayRef<int64_t> axes);
Tensor tile(Tensor x, ArrayRef<int64_t> repeats);
/// Moves square blocks of pixels into channels, or back.
Tensor moveBlocks(const Tensor &x, int64_t side, bool toDepth, bool blockIsMajor);
/// `shape` with size 1 at `dims`.
Dims keepAsUnits(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);

/// The bounds may count from the end, and are clamped.
Tensor sliceAlong(const Tensor &x, int64_t dim, int64_t start, int64_t end, int64_t step);
Tensors splitInto(const Tensor &x, int64_t dim, ArrayRef<int64_t> sizes);
/// The element `at` of one dimension, which the result lacks.
Tensor getPart(const Tensor &x, int64_t dim, int64_t at);
/// Repeats each element along `dim`, so that its copies are neighbours.
Tensor repeatEach(const Tensor &x, int64_t dim, int64_t count);
/// Joins tensors of one shape along a new dimension.
Tensor stack(Tensors parts, int64_t dim);
/// `pads` has the counts before all `dims`, and then those after; a negative one cuts. `mode` is
/// "constant", "reflect", "edge" or "wrap". Without a `value`, the constant is 0.
Tensor padAlong(const Tensor &input, ArrayRef<int64_t> dims, ArrayRef<int64_t> pads, StringRef mode,
                Tensor value = {});

/// How far each element of the last two dimensions lies right of the diagonal.
Tensor getDiagonals(const Tensor &x);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_SHAPES_H
