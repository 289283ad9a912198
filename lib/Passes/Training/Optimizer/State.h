#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_STATE_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_STATE_H

#include "autopar/Dialect/Dist.h"
#include "autopar/strategy.pb.h"

// The state that training adds for a parameter or buffer, its owner.

namespace autopar {

using ap::Slot;

/// Its name is the owner's and the slot's: "w.exp_avg".
ap::GlobalOp addState(SymbolTable &symbols, dist::Layouts &layouts, ap::GlobalOp owner, Slot slot,
                      RankedTensorType type, const Layout *layout);
/// Adds state that the runtime fills with the owner's values.
ap::GlobalOp addCopy(SymbolTable &symbols, dist::Layouts &layouts, ap::GlobalOp owner, Slot slot,
                     Type element, const Layout *layout);
/// The state that addState or addCopy has added, or null.
ap::GlobalOp findState(const SymbolTable &symbols, ap::GlobalOp owner, Slot slot);

/// An optimizer's state `owner.key`, which the first call adds. It is split like its owner's update
/// along the dimensions that have the same size. Without an owner, its name is `key`.
ap::GlobalOp getKeyedState(SymbolTable &symbols, dist::Layouts &layouts, const Site &site,
                           ap::GlobalOp owner, StringRef key, RankedTensorType type);

/// The argument that calls pass as `name`, which the first use adds.
ap::GlobalOp getArgument(SymbolTable &symbols, const Site &site, StringRef name, double byDefault);

/// The f32 master of a 16-bit parameter, in its update layout, which the first call adds. Null if
/// the parameter is to have none.
ap::GlobalOp getMaster(SymbolTable &symbols, dist::Layouts &layouts, ap::GlobalOp parameter,
                       const proto::Optimizer &options);
/// A parameter's value `stored`, with the further bits that its master holds, if it has one.
/// Wherever the master does not round to `stored`, the parameter has been set since its last
/// update, and wins.
Tensor refine(const Tensor &stored, ap::GlobalOp master);

/// The writes of the model itself: those to weights and buffers, before the optimizer adds its own.
SmallVector<ap::WriteOp> findModelWrites(ap::EntryOp train, const SymbolTable &symbols);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_STATE_H
