#ifndef AUTOPAR_RUNTIME_DEBUGSWITCHES_H
#define AUTOPAR_RUNTIME_DEBUGSWITCHES_H

namespace autopar {

/// Settings that change no bit of a correct executable's results, and expose one that reuses a
/// buffer too early.
struct DebugSwitches {
  /// Fills the scratch memory, but for the inputs, with NaN before each entry.
  bool poison = false;
  /// Waits for each collective as soon as it starts.
  bool eagerWait = false;

  /// Reads AUTOPAR_POISON and AUTOPAR_EAGER_WAIT. Throws Error.
  static DebugSwitches fromEnvironment();
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEBUGSWITCHES_H
