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

/// "transformer.h.0.attn", or "" if the location names no module.
StringRef getModulePath(Location location);
/// "model.py:41", or "" if the location names no line.
std::string getSourceLine(Location location);
/// "model.py:41 in 'transformer.h.0.attn'", or as much of it as is known.
std::string describe(Location location);

} // namespace autopar

#endif // AUTOPAR_DIALECT_LOCATION_H
