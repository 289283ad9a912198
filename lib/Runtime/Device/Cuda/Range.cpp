#include "Range.h"

#include <nvtx3/nvToolsExt.h>

namespace autopar::cuda {

Range::Range(const std::string &name) { nvtxRangePushA(name.c_str()); }
Range::~Range() { nvtxRangePop(); }

} // namespace autopar::cuda
