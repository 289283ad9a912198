#ifndef AUTOPAR_ANALYSIS_MASKS_H
#define AUTOPAR_ANALYSIS_MASKS_H

#include "autopar/Dialect/Ops.h"

#include <bitset>

namespace autopar {

/// The dimensions of attention's scores, and a set of them.
enum ScoreDim : uint8_t { BatchDim, HeadDim, QueryDim, KeyDim, NumScoreDims };
using ScoreDimSet = std::bitset<NumScoreDims>;

/// One of the conditions under which a query attends to a key.
struct MaskTerm {
  enum class Kind : uint8_t { Causal, Window, KeyPadding, SameDocument, Other };

  /// A boolean of the mask's region, which must be true, or false if it is negated.
  Value value;
  bool isNegated = false;
  Kind kind = Kind::Other;
  /// The dimensions that it may vary along.
  ScoreDimSet dims;
  /// A causal or window term holds for query i and key j if perQuery * i + perKey * j + offset >=
  /// 0. The offset is in [least, most], since it may differ between ranks.
  int64_t perQuery = 0, perKey = 0, least = 0, most = 0;

  /// "causal", "window", "key_padding", "same_document" or "other".
  StringRef getName() const;
};

/// The mask of an attention op, or of its gradient, as a conjunction of terms. Queries and keys are
/// counted within the op's operands, whatever global positions the mask compares.
class MaskTerms {
public:
  explicit MaskTerms(Operation *attention);

  /// None of them is known to hold everywhere.
  ArrayRef<MaskTerm> getTerms() const { return terms; }
  /// The dimensions that a value of the mask's region may vary along.
  ScoreDimSet getDims(Value value) const { return dims.lookup(value); }
  /// Whether there are as many queries as keys, and query i attends to no key after i.
  bool isCausal() const { return causal; }
  /// If not 0, the mask is causal, and query i attends to no key before i - window + 1.
  int64_t getWindow() const { return window; }
  /// Whether the term holds wherever those two allow a key.
  bool followsFromBand(const MaskTerm &term) const;
  /// The queries [begin, end) attend to no key outside the result, which may be empty.
  std::pair<int64_t, int64_t> getKeys(int64_t begin, int64_t end) const;

private:
  void findBand();

  std::array<int64_t, NumScoreDims> shape;
  SmallVector<MaskTerm> terms;
  DenseMap<Value, ScoreDimSet> dims;
  bool causal = false;
  int64_t window = 0;
};

} // namespace autopar

#endif // AUTOPAR_ANALYSIS_MASKS_H
