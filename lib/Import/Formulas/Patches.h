#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_PATCHES_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_PATCHES_H

// Formulas that go from the windows of images back to their pixels.

#include "Windows.h"

namespace autopar::importer {

/// Adds `columns` of [batch, channel x window element, window] into images of the size
/// `window.input`. This is PyTorch's `fold`.
Tensor foldPatches(const Tensor &columns, Window window);

/// For each of the `largest`, which is a max pool of `x`, the first pixel of its window that holds
/// it. Pixels count within their channel, in row-major order.
Tensor findPooled(const Tensor &x, const Tensor &largest, const Window &window);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_PATCHES_H
