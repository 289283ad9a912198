#ifndef AUTOPAR_LIB_COMPILER_VERIFY_TAPS_H
#define AUTOPAR_LIB_COMPILER_VERIFY_TAPS_H

#include "autopar/Dialect/Dist.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/executable.pb.h"

#include <mutex>

namespace autopar {

/// Numbers values by the expressions that compute them, through collectives and barriers. Two
/// values with one number are equal in exact arithmetic, also in two programs of one context.
class Expressions {
public:
  /// Operands must have been numbered before.
  void number(Operation *op, DenseMap<Value, int> &numbers);

private:
  std::map<std::vector<const void *>, int> known;
  int count = 0;
};

/// A summary of a value's elements, which need not be kept. Shards and partial sums add up.
struct Digest {
  /// The finite elements and their magnitudes, each with a weight that its position gives.
  double sum = 0, magnitude = 0;
  /// The weights of the others.
  double special = 0;
};

/// The values of a program's step, and what a run shows of them.
class Taps {
public:
  struct Tap {
    int expression;
    StringRef op;
    Site site;
    Layout layout;
    proto::DType dtype;
    /// The expressions of the op's operands.
    SmallVector<int> operands;
    /// The digests by shard and by partial sum, each with the first rank that has shown it.
    std::map<std::pair<Shard, std::vector<int64_t>>, std::pair<Digest, int>> parts;
    /// The largest difference between two replicas, and their ranks.
    double spread = 0;
    std::pair<int, int> spreadRanks;

    Digest getTotal() const;
  };

  /// Marks the ops of a global program, for `partition` to add their taps.
  void mark(ModuleOp module, Expressions &expressions);
  /// Any thread may call it.
  void observe(int rank, const proto::Tap &tap, const std::byte *elements);

  /// In the program's order.
  ArrayRef<Tap> getAll() const { return taps; }
  /// With the time axis, if there are micro-batches.
  const Mesh &getMesh() const { return mesh; }

private:
  Mesh mesh;
  int numRanks = 1;
  std::vector<Tap> taps;
  std::mutex mutex;
};

/// An element of an f64, f32, integer or boolean tensor.
double readElement(const std::byte *elements, proto::DType dtype, int64_t index);

} // namespace autopar

#endif // AUTOPAR_LIB_COMPILER_VERIFY_TAPS_H
