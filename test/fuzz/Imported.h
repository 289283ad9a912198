#ifndef AUTOPAR_TEST_FUZZ_IMPORTED_H
#define AUTOPAR_TEST_FUZZ_IMPORTED_H

#include "autopar/Import/Model.h"

namespace autopar::fuzz {

/// Requires that the weights can be read, and that the program parses back and verifies.
void checkModel(const ImportedModel &model);

} // namespace autopar::fuzz

#endif // AUTOPAR_TEST_FUZZ_IMPORTED_H
