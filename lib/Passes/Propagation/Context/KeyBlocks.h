#ifndef AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_KEYBLOCKS_H
#define AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_KEYBLOCKS_H

#include "autopar/Dialect/Dist.h"

namespace autopar {

/// The keys of one attention, as the blocks that pass around the ring of `sep`. A *block* is one
/// rank's shard of the positions, padded to the size of the largest, and with each key-value head
/// once. Its layout does not mention `sep`, although each rank along that axis holds another.
///
/// With 3 ranks and the positions `[2 x 4:sep]`, the blocks hold the positions (0 1 4 5), (2 - 6 -)
/// and (3 - 7 -). In step t, rank r holds the block of rank r - t.
class KeyBlocks {
public:
  /// `positions` is the layout of the keys' positions before the attention.
  KeyBlocks(Operation *attention, const DimLayout &positions, TensorBuilder &builder,
            dist::Layouts &layouts);

  int64_t getCount() const { return context.size; }
  /// The positions in a block.
  int64_t getSize() const { return periods * widest; }
  bool isPadded() const { return widest * getCount() != split * run; }

  /// The rank's own block of the attention's keys or values.
  Tensor enter(const Tensor &keys) const;
  /// The block that the rank before this one holds.
  Tensor pass(const Tensor &block) const;
  /// A block with a head for each of the query's.
  Tensor repeatHeads(const Tensor &block) const;
  /// The gradient of a block, from the rank's partial sum of that of its repeated heads.
  Tensor sumHeads(const Tensor &gradient) const;
  /// The gradient of the attention's keys or values, from the total for the rank's own block. It
  /// is still a partial sum over the axes other than `sep` in `partial`.
  Tensor leave(const Tensor &total, const Axes &partial) const;

  /// The global position of each key that the rank holds in a step. Padding has any number.
  Tensor getPositions(int64_t step) const;
  /// Which of those keys are no padding.
  Tensor getPresence(int64_t step) const;

private:
  int64_t findRepeats(Value keys) const;
  /// The layout of a block, or of all ranks' shards, with the width of `like`.
  Layout getLayout(const Tensor &like, bool isBlock) const;
  Tensor getOwner(int64_t step) const;
  /// Where the shard of rank `owner` starts in each period.
  Tensor getStart(const Tensor &owner) const;

  TensorBuilder &builder;
  dist::Layouts &layouts;
  Axis context;
  DimLayout positions;
  /// The layout in which the attention takes its keys.
  Layout taken;
  /// The positions are `periods` x `split`:sep x `run`. A block has `widest` of each period.
  int64_t periods = 1, split = 1, run = 1, widest = 1;
  /// How many consecutive heads of the keys, and of the values, are copies of one.
  int64_t repeats = 1;
  DimLayout distinctHeads;
  /// The rank's position on `sep`.
  Tensor self;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_PROPAGATION_CONTEXT_KEYBLOCKS_H
