#ifndef AUTOPAR_LIB_EXECUTABLE_UPGRADE_H
#define AUTOPAR_LIB_EXECUTABLE_UPGRADE_H

#include "autopar/executable.pb.h"

namespace autopar {

/// Rewrites an executable of format 1 in the present format. Throws Error.
void upgradeFormat1(proto::Executable &executable);

/// Format 1, and manifests that record no slots, tell them by name: "W.exp_avg" is the slot EXP_AVG
/// of "W". Returns the slot and the owner's name, or NO_SLOT and "".
std::pair<proto::Tensor::Slot, std::string> inferSlot(const std::string &name,
                                                      proto::Tensor::Role role);

} // namespace autopar

#endif // AUTOPAR_LIB_EXECUTABLE_UPGRADE_H
