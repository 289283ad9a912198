#ifndef AUTOPAR_RUNTIME_DEVICE_DEBUGSWITCHES_H
#define AUTOPAR_RUNTIME_DEVICE_DEBUGSWITCHES_H

namespace autopar {

/// Settings that change no bit of a correct executable's results, and expose one that reuses a
/// buffer too early.
struct DebugSwitches {
  /// Fills the scratch memory, but for the inputs, and a GPU's workspace with NaN before each
  /// entry.
  bool poison = false;
  /// Waits for each collective as soon as it starts.
  bool eagerWait = false;
  /// A GPU replays an entry as a graph, once it has run it.
  bool usesGraphs = true;
  /// A GPU uses cuDNN's attention where it can. This one does change the rounding.
  bool usesCudnn = true;
  /// Large matmuls use AMX on a CPU that has it. This changes the rounding too.
  bool usesAmx = true;
  /// A GPU uses cuBLASLt's grouped matmul where it can, which may change the rounding as well.
  bool usesGroupedMatmul = true;
  /// Leaves GELU, its gradient and the gradients of biases to cuBLASLt.
  bool usesEpilogues = true;

  /// Reads AUTOPAR_POISON, AUTOPAR_EAGER_WAIT, AUTOPAR_CUDA_GRAPHS, AUTOPAR_CUDNN, AUTOPAR_AMX,
  /// AUTOPAR_GROUPED_MATMUL and AUTOPAR_EPILOGUES. Throws Error.
  static DebugSwitches fromEnvironment();
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_DEBUGSWITCHES_H
