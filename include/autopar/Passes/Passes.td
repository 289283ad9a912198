#ifndef AUTOPAR_PASSES_PASSES_TD
#define AUTOPAR_PASSES_PASSES_TD

include "mlir/Pass/PassBase.td"

class Ap_Pass<string name> : Pass<"ap-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::autopar::ap::ApDialect", "::autopar::dist::DistDialect"];
}

def AnnotatePass : Ap_Pass<"annotate"> {
  let summary = "Attaches a strategy to a serial program";
  let description = [{
    Reads the strategy from a file, or else from the module's `dist.strategy`, and stores it there
    complete, for the passes that follow. Sets `dist.mesh`. Gives `dist.axes` to the globals that
    `layouts` names, and to the other inputs as the roles of the mesh's axes say.

    Derives `@evaluate` from `@train` if it is missing, and drops `@train` if the strategy has no
    optimizer. Examples: `test/lit/Passes/annotate.mlir`.
  }];
  let options = [Option<"strategyFile", "strategy", "std::string", "", "The strategy's file">];
}

def DecomposePass : Ap_Pass<"decompose"> {
  let summary = "Turns composite ops into primitives";
  let description = [{
    Also adds an `ap.check_index` for every index of a gather or scatter, and, if `@train` draws
    random numbers, the counter of steps that they depend on. Then canonicalises the result.
    Examples: `test/lit/Passes/decompose.mlir`.
  }];
}

def FactorizePass : Ap_Pass<"factorize"> {
  let summary = "Finds the factors of each dimension, and turns axes into layouts";
  let description = [{
    Rewrites each equal split or concat as a reshape and an index on the major factor. Then spreads
    factor boundaries both ways through the ops' rules, and replaces each `dist.axes` by a
    `dist.layout`.

    The axes go to the major-most factor that no op needs whole: the heads, not the 3 of a fused
    Q, K and V. If the ranks are a multiple of that factor's size, it takes only the axes' major
    part, and the next such factor takes the rest. If there is no next one the tensor is replicated
    over the rest, as key-value heads must be when there are fewer of them than ranks.
    Examples: `test/lit/Passes/factorize.mlir`.
  }];
}

def CompletePass : Ap_Pass<"complete"> {
  let summary = "Gives every op and global a layout";
  let description = [{
    Spreads splits forward and backward through the ops' rules to a fixed point. It never changes
    the splits of a global or op that has them. Where operands disagree, a parameter with a layout
    wins, and then the largest operand, which would cost most to move. A split spreads backward
    only if every user wants it, and the axes that split the batch never spread to state.

    A partial sum then passes through linear ops as far as that merges it with another or shrinks
    it, and is reduced before it fans out. Examples: `test/lit/Passes/complete.mlir`.
  }];
}

def BackwardPass : Ap_Pass<"backward"> {
  let summary = "Adds the gradients of the loss to `@train`";
  let description = [{
    Ends with an `ap.gradient` for each parameter that the output `"loss"` depends on. Where ops
    have layouts, `dist.constrain` ops make each gradient inherit its forward op's.
    Examples: `test/lit/Passes/backward.mlir`.
  }];
}

def OptimizerPass : Ap_Pass<"optimizer"> {
  let summary = "Turns gradients into updates";
  let description = [{
    Replaces each `ap.gradient` by the strategy's optimizer, written in ordinary ops. Adds the
    optimizer's state in the parameter's layout, the argument `lr` and, with `clip_norm`, the output
    `"grad_norm"`. The state of an f16 or bf16 parameter is f32.
    Examples: `test/lit/Passes/optimizer.mlir`.
  }];
}

def ChecksPass : Ap_Pass<"checks"> {
  let summary = "Makes a failed index check leave the state as it was";
  let description = [{
    Moves the checks that depend on the inputs alone into the entry `@check`, which runs first.
    The others stay, and every write of their entry keeps the old value if one fails.
    Examples: `test/lit/Passes/checks.mlir`.
  }];
}

def ReshardPass : Ap_Pass<"reshard"> {
  let summary = "Inserts the collectives";
  let description = [{
    Wherever an op takes a value in another layout than it is given in, inserts the cheapest
    redistribution, once per value and layout. Makes iotas and uniform constants anew in each
    layout, and removes `dist.constrain`. Later passes never add, drop or reorder a collective.
    Examples: `test/lit/Passes/reshard.mlir`.
  }];
}

def PartitionPass : Ap_Pass<"partition"> {
  let summary = "Makes one program on local tensors per class of ranks";
  let description = [{
    Ranks whose local shapes are all equal share a `dist.program`; their offsets are
    `dist.per_rank` tables. Shapes are exact, and ops on empty shards disappear, but every rank
    keeps every collective. Refuses a module in which an op takes a value in another layout than it
    is given in. Examples: `test/lit/Passes/partition.mlir`.
  }];
}

def PrintRulesPass : Ap_Pass<"print-rules"> {
  let summary = "Shows each op's sharding rule as a remark";
  let description = [{
    A letter names an index, and `_` a dimension that stays whole. `linear` lists operands through
    which a partial sum passes. Examples: `test/lit/Dialect/rules.mlir`.
  }];
}

#endif // AUTOPAR_PASSES_PASSES_TD
