#ifndef AUTOPAR_IMPORT_PADDLE_H
#define AUTOPAR_IMPORT_PADDLE_H

#include "autopar/Import/Model.h"

#include <span>

// A path is that of a program, PREFIX.json or PREFIX.pdmodel, or the prefix alone.

namespace autopar {

/// Decides by the name alone, or for a prefix by the files that have it.
bool isPaddlePath(const std::string &path);

/// Throws Error.
ImportedModel importPaddle(const std::string &path, const ImportOptions &options);

/// Writes the program at `path` with other weights, as the files of the prefix `target`. A target
/// that ends in ".pdparams" gets only the weights, as a state dictionary. Throws Error.
void exportPaddle(const std::string &path, std::span<const AutoparNamedTensor> weights,
                  const std::string &target);

} // namespace autopar

#endif // AUTOPAR_IMPORT_PADDLE_H
