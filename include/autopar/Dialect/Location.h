#ifndef AUTOPAR_DIALECT_LOCATION_H
#define AUTOPAR_DIALECT_LOCATION_H

#include "autopar/Dialect/Types.h"

namespace autopar {

/// The part of a step that an op belongs to. It is kept in the op's location, so that every
/// rewrite carries it along.
enum class Phase : uint8_t { Forward, Backward, Update };

Location inPhase(Location location, Phase phase);
Phase getPhase(Location location);
StringRef getName(Phase phase);

/// The pipeline chunk that a forward op was cut into is kept there too, so that its gradient ops,
/// copies and collectives inherit it.
Location inChunk(Location location, int chunk);
std::optional<int> getChunk(Location location);

/// So is the region that the model itself checkpoints, which `ap.recompute` gives at first.
Location inRecomputedRegion(Location location, int64_t region);
std::optional<int64_t> getRecomputedRegion(Location location);

/// "transformer.h.0.attn", or "" if the location names no module.
StringRef getModulePath(Location location);
/// "transformer", "transformer.h", "transformer.h.0" and "transformer.h.0.attn".
SmallVector<StringRef> getEnclosingModules(Location location);
/// Whether the module is one of a list, as "transformer.h.0" is.
bool isNumbered(StringRef module);
/// The repeated block, "transformer.h.0": the outermost numbered module, else the innermost one.
StringRef getBlockPath(Location location);
/// The pattern for a module and its likes in the other blocks: "transformer.h.*.attn".
std::string getModuleKind(StringRef path);
/// "model.py:41", or "" if the location names no line.
std::string getSourceLine(Location location);
/// "model.py:41 in 'transformer.h.0.attn'", or as much of it as is known.
std::string describe(Location location);

} // namespace autopar

#endif // AUTOPAR_DIALECT_LOCATION_H
