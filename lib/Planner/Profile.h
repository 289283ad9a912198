#ifndef AUTOPAR_LIB_PLANNER_PROFILE_H
#define AUTOPAR_LIB_PLANNER_PROFILE_H

#include "autopar/Passes/Passes.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// A forward program as a line of pieces: its repeated blocks, and the modules around them. Equal
/// pieces are described, and so costed, once. Sizes are those of the whole batch.
struct Profile {
  /// The part that tensor parallelism replicates, and the part that it splits.
  struct Amount {
    double replicated = 0, split = 0;
    bool operator==(const Amount &) const = default;
  };

  /// [rows, k] by [k, n], of which the rows follow the batch. The split divides n.
  struct Matmul {
    proto::DType dtype;
    double rows, n, k;
    /// The size of the split factor, or 1.
    int64_t factor;
    bool operator==(const Matmul &) const = default;
  };

  struct Attention {
    proto::DType dtype;
    double heads, queries, keys, keyWidth, valueWidth;
    bool isCausal;
    int64_t factor;
    /// The bytes of the queries and the output, and of the keys and values before any repeat.
    double queryBytes, keyBytes;
    bool operator==(const Attention &) const = default;
  };

  /// The rows of all tokens pass through `count` matrices [k, n] and as many of [inner, width].
  struct Experts {
    proto::DType dtype;
    int64_t count;
    double tokens, rows, n, k, inner, width;
    /// The size of the factor of n and `inner` that tensor parallelism splits, or 1.
    int64_t factor;
    bool operator==(const Experts &) const = default;
  };
  /// Weights, in elements.
  struct Weights {
    Amount trained, frozen;
    bool operator==(const Weights &) const = default;
  };
  /// The weights that `ep` splits have fewer replicas than the others.
  enum WeightKind : uint8_t { Dense, Stacked, NumWeightKinds };
  struct Piece {
    std::vector<Matmul> matmuls;
    std::vector<Attention> attentions;
    std::vector<Experts> experts;
    /// The bytes of the activations around those, which is about what the backward pass keeps.
    Amount activations;
    std::array<Weights, NumWeightKinds> weights;
    /// The bytes of tensor parallelism's all-reduces, forward and backward.
    std::vector<double> sums;
    /// The bytes of its last value.
    double output = 0;
    double flops = 0;
    /// The smallest split factor.
    int64_t factor = INT32_MAX;
    bool isBlock = false;
    bool operator==(const Piece &) const = default;
  };

  std::vector<Piece> kinds;
  /// Indices into `kinds`, in the model's order.
  std::vector<int> pieces;
  /// The paths of the repeated blocks, in order.
  std::vector<std::string> blocks;
  int64_t rows = 1, numOps = 0;
  /// Dimension 1 of the inputs, if attention runs along it.
  int64_t length = 1;
  /// The most experts in a layer.
  int64_t numExperts = 0;
  double weightBytes = 4;
  /// The elements of optimizer state for each element of the weights that train.
  double moments = 0;
  /// The share of the FLOPs that lies in the heads.
  double headShare = 0;
  /// The share of the forward pass that a step with micro-batches repeats in a forward sweep.
  double sweepShare = 0;
  bool splitsTensors = false;
};

/// The passes up to `factorize` must have run on the module.
Profile findProfile(ModuleOp module);

} // namespace autopar

#endif // AUTOPAR_LIB_PLANNER_PROFILE_H
