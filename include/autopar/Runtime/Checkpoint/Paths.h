#ifndef AUTOPAR_RUNTIME_CHECKPOINT_PATHS_H
#define AUTOPAR_RUNTIME_CHECKPOINT_PATHS_H

#include <string>

namespace autopar {

/// Throws Error if the path is empty or looks like a URL, as saving and loading do.
void checkCheckpointFolder(const std::string &folder);
/// Throws Error if writing the file `path`, which the message calls `role`, could replace a part of
/// a checkpoint in `folder`. Either may be empty, for none.
void requireOutsideCheckpoints(const std::string &role, const std::string &path,
                               const std::string &folder);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_CHECKPOINT_PATHS_H
