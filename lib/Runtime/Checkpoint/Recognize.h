#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_RECOGNIZE_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_RECOGNIZE_H

#include <string>

// Tells checkpoints from the user's own numbered folders.

namespace autopar::checkpoint {

/// Whether autopar gives this name to a file in a checkpoint.
bool isOwnFileName(const std::string &name);

/// Whether autopar wrote the folder. It may be damaged or unreadable, which a load must report and
/// not skip.
bool isCheckpoint(const std::string &path);

/// Whether the folder is no link, and has a sound manifest and every file that this lists.
bool isComplete(const std::string &path);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_RECOGNIZE_H
