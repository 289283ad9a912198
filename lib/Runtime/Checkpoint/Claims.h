#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_CLAIMS_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_CLAIMS_H

#include "autopar/Support/Descriptor.h"

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>

namespace autopar::checkpoint {

/// The checkpoints that are one job's to prune: those that it saved, and those that no live job
/// claimed when it first used their folder.
///
/// A job claims checkpoint N with a lock on byte N of its newest manifest. The system drops that
/// when the job ends, however it ends, and nothing is left in the folder.
class Claims {
public:
  ~Claims();

  /// Notes that the job has looked for a checkpoint to resume from. Whatever comes later is not its
  /// predecessor's.
  void noteLoad(const std::string &folder);
  /// Notes that the job has saved checkpoint `number`. Returns all of its own in that folder.
  const std::set<int64_t> &add(const std::string &folder, int64_t number);

private:
  void release(const Descriptor &manifest) const;

  pid_t owner = getpid();
  /// Checkpoint numbers, by resolved folder.
  std::map<std::string, std::set<int64_t>> owned, foundByLoad;
  /// The locked manifests with their folders, the newest last.
  std::deque<std::pair<std::string, Descriptor>> locks;
};

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_CLAIMS_H
