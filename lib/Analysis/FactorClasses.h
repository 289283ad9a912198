#ifndef AUTOPAR_LIB_ANALYSIS_FACTORCLASSES_H
#define AUTOPAR_LIB_ANALYSIS_FACTORCLASSES_H

#include "autopar/Dialect/Types.h"

namespace autopar {

/// Classes of factors that ops tie together. A class may be divided into a major and a minor one,
/// so a dimension is the root of a tree whose leaves are its factors.
///
/// Tying 96 to (3, 32) and 32 to (4, 8) leaves the first with the leaves 3, 4 and 8.
class FactorClasses {
public:
  using Id = int;

  struct Leaf {
    int64_t size;
    /// Whether some op needs it unsharded.
    bool isUnshardable;
    /// Equal for the factors of one class, once all are tied.
    Id id;
  };

  Id create(int64_t size);
  /// Ties two lists of factors with one product, from each end as far as their boundaries nest.
  void tie(ArrayRef<Id> a, ArrayRef<Id> b);
  void markUnshardable(Id id);
  /// Major to minor, without those of size 1.
  SmallVector<Leaf> getLeaves(Id id);

private:
  static constexpr Id none = -1;
  struct Class {
    int64_t size;
    Id parent;
    Id major = none, minor = none;
    bool isUnshardable = false;
  };

  Id find(Id id);
  void appendLeaves(Id id, SmallVectorImpl<Id> &leaves);
  /// Ties the factors at the back of two stacks. The back is the major end if `fromMajor`.
  void tieEnds(SmallVectorImpl<Id> &a, SmallVectorImpl<Id> &b, bool fromMajor);

  std::vector<Class> classes;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_FACTORCLASSES_H
