#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_FOLDER_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_FOLDER_H

#include "Claims.h"
#include "autopar/Support/Descriptor.h"

#include <cstdint>
#include <string>
#include <vector>

// The folder that holds a job's checkpoints. Everything here throws Error.

namespace autopar::checkpoint {

/// The names in a folder; none if it is absent.
std::vector<std::string> listFolder(const std::string &folder);
/// Ascending, with the damaged ones and without the user's own folders; none if it is absent.
std::vector<int64_t> listCheckpoints(const std::string &folder);
std::string getPath(const std::string &folder, int64_t number);

/// The next checkpoint, under a hidden name. It is removed unless it is published.
class Draft {
public:
  /// Makes the folder if need be, locks it against other saves, and removes what killed ones left.
  explicit Draft(std::string folder);
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft();

  int64_t getNumber() const { return number; }
  const std::string &getName() const { return name; }

  /// Gives the draft its number, durably. Its files must be synced. Then removes all but the newest
  /// `keepLast` of the job's checkpoints, unless that is 0.
  void publish(int keepLast, Claims &claims);
  /// Removes the ranks' files, and leaves the rest for the next save to remove.
  void abandon();

private:
  void prune(const std::set<int64_t> &own, int keepLast) const;
  void remove(int64_t old) const;

  std::string folder, name;
  Descriptor lock;
  int64_t number = 0;
  bool isAbandoned = false;
};

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_FOLDER_H
