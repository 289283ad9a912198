#ifndef AUTOPAR_SUPPORT_LAUNCHER_H
#define AUTOPAR_SUPPORT_LAUNCHER_H

#include <cstdint>
#include <optional>
#include <string>

namespace autopar {

/// What has started this process, as its environment tells.
struct Launcher {
  enum class Kind : uint8_t { Mpirun, Srun, Torchrun, Paddle };

  Kind kind;
  int numProcesses;
  /// The variable that gives that number.
  std::string variable;

  /// "torchrun has started 4 processes (WORLD_SIZE=4)"
  std::string describe() const;
  /// Whether MPI can join the processes. The others' find each other in a store.
  bool startsMpi() const { return kind == Kind::Mpirun || kind == Kind::Srun; }
};

/// The innermost launcher, since one may start another. Nothing for a process that was started
/// directly, also by a batch script. Throws Error if its variables make no sense.
std::optional<Launcher> findLauncher();
/// The ordinal of the GPU that the launcher has given this process. Throws Error.
std::optional<int> findLaunchersGpu();

/// The value of an environment variable, or "".
std::string getVariable(const char *name);
/// A variable that is 0 or 1, or else unset. Throws Error.
bool isSwitchedOn(const char *name, bool byDefault = false);
/// The same as a number from `least` to `most`. Throws Error.
int getNumberVariable(const char *name, int least, int most);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_LAUNCHER_H
