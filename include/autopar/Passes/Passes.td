#ifndef AUTOPAR_PASSES_PASSES_TD
#define AUTOPAR_PASSES_PASSES_TD

include "mlir/Pass/PassBase.td"

class Ap_Pass<string name> : Pass<"ap-" # name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::autopar::ap::ApDialect", "::autopar::dist::DistDialect"];
  let baseClass = "::autopar::ProgramPass";
}

class Ap_ExecPass<string name> : Ap_Pass<name> {
  let dependentDialects = ["::autopar::exec::ExecDialect"];
}

def PrunePass : Pass<"ap-prune", "::mlir::ModuleOp"> {
  let summary = "Turns a serial program into one for inference";
  let description = [{
    Keeps `@evaluate` alone, with the chosen outputs and only the ops, inputs and weights that they
    need. An output is one of the program's, or a module, which stands for the last tensor that it
    gives to the rest of the model; `logits=lm_head` also names it. Without any, all of the
    program's stay. If `inputs` are named, the outputs must need exactly those. The program's own
    strategy is dropped. Examples: `test/lit/Passes/prune.mlir`.
  }];
  let options = [ListOption<"outputs", "outputs", "std::string", "What the program returns">,
                 ListOption<"inputs", "inputs", "std::string", "What the program takes">];
}

def AnnotatePass : Ap_Pass<"annotate"> {
  let summary = "Attaches a strategy to a serial program";
  let description = [{
    Reads the strategy from a file, or else from the module's `dist.strategy`, and stores it there
    complete, for the passes that follow. Sets `dist.mesh`. Gives `dist.axes` to the globals that
    `layouts` names, and to the other inputs as the roles of the mesh's axes say.

    Derives `@evaluate` from `@train` if it is missing, and drops `@train` if the strategy has no
    optimizer. Marks the parameters that the loss reaches as `has_gradient`, since later folding may
    remove a path whose gradient is zero. Examples: `test/lit/Passes/annotate.mlir`.
  }];
  let options = [Option<"strategyFile", "strategy", "std::string", "", "The strategy's file">];
}

def AmpPass : Ap_Pass<"amp"> {
  let summary = "Automatic mixed precision: runs matmuls in 16 bits";
  let description = [{
    Converts the f32 operands of the ops on the white list to the strategy's `amp.dtype`, and the
    operands of those on the black list to f32. Any other op runs in f32 if an operand is f32. At
    level O2 a parameter does not count as f32, and its gradient still is. Globals and outputs keep
    their types, and an op with `ap.keep_f32` stays in f32. Examples: `test/lit/Passes/amp.mlir`.
  }];
}

def DecomposePass : Ap_Pass<"decompose"> {
  let summary = "Turns composite ops into primitives";
  let description = [{
    Also adds an `ap.check_index` for every index of a gather or scatter, and, if `@train` draws
    random numbers, the counter of steps that they depend on. Then canonicalises the result.
    Examples: `test/lit/Passes/decompose.mlir`.
  }];
}

def ExpertLoadsPass : Ap_Pass<"expert-loads"> {
  let summary = "Returns the number of rows that each expert gets";
  let description = [{
    Under the strategy's `experts.return_load`, counts the choices of each layer of `ap.experts`
    into an output `expert_load.MODULE`. Examples: `test/lit/Passes/expert-loads.mlir`.
  }];
}

def MeanCountsPass : Ap_Pass<"mean-counts"> {
  let summary = "Returns the counts that weigh each batch in a held-out mean";
  let description = [{
    In a program that trains, divides each scalar output of `@evaluate` into terms, each inversely
    proportional to one count that depends on the batch, such as that of the labels which are not
    ignored, or to none. The terms and counts become outputs whose names start with `ap.mean.`, and
    which the runtime hides. Examples: `test/lit/Passes/mean-counts.mlir`.
  }];
}

def FactorizePass : Ap_Pass<"factorize"> {
  let summary = "Finds the factors of each dimension, and turns axes into layouts";
  let description = [{
    Rewrites each equal split or concat as a reshape and an index on the major factor. Then spreads
    factor boundaries both ways through the ops' rules, and replaces each `dist.axes` by a
    `dist.layout`.

    The axes go to the major-most factor that no op needs unsharded: the heads, not the 3 of a fused
    Q, K and V. If the ranks are a multiple of that factor's size, it takes only the axes' major
    part, and the next such factor takes the rest. If there is no next one the tensor is replicated
    over the rest, as key-value heads must be when there are fewer of them than ranks. If an
    attention's mask differs between queries, `sep` stripes the inputs' positions round-robin, so
    that every rank has early and late ones.

    If nothing uses the mesh's `tp` axis, the pass first annotates weights with it: those of the
    classes of factors that cost the least traffic for the matmuls that they divide.
    Examples: `test/lit/Passes/factorize.mlir`.
  }];
}

def MicroBatchPass : Ap_Pass<"micro-batch"> {
  let summary = "Splits the batch into micro-batches";
  let description = [{
    Adds the axis `micro` to the mesh, and splits each rank's samples of the inputs over it. The
    rules treat it like any other axis; `--ap-outline` then turns it into a loop.
    Examples: `test/lit/Passes/micro-batch.mlir`.
  }];
}

def CompletePass : Ap_Pass<"complete"> {
  let summary = "Sharding propagation: gives every op and global a layout";
  let description = [{
    Spreads splits forward and backward through the ops' rules to a fixed point. It never changes
    the splits of a global or op that has them. Where operands disagree, a parameter with a layout
    wins, and then the largest operand, which would cost most to move. A split spreads backward
    only if every user wants it, and the axes that split the batch never spread to state.

    A partial sum then passes through linear ops as far as that merges it with another or shrinks
    it, and is reduced before it fans out. It passes a multiplication only if the other factor cannot
    be infinite, and a division only if the divisor cannot be zero.
    Examples: `test/lit/Passes/complete.mlir`.
  }];
}

def SequencePass : Ap_Pass<"sequence"> {
  let summary = "Sequence parallelism: splits activations along the sequence";
  let description = [{
    With `sequence_parallel`, follows dimension 1 of the inputs through the rules, and splits it
    over `tp` in every op on activations that does not use that axis yet. If `context_parallel` is
    `heads`, moves `sep` from each attention's positions to its heads. Then gives the ops that need
    the full sequence one `dist.constrain` to share, so that their gradients add up before one
    reduce-scatter. Examples: `test/lit/Passes/sequence.mlir` and `context.mlir`.
  }];
}

def RepeatedFlopsPass : Ap_Pass<"repeated-flops"> {
  let summary = "Warns of an axis whose ranks repeat each other's work";
  let description = [{
    Changes nothing. If ops that an axis does not split have more than a tenth of the forward pass's
    FLOPs, names the op at which the split was lost, or the largest matmul whose weight has none.
    Examples: `test/lit/Passes/repeated-flops.mlir`.
  }];
}

def StagesPass : Ap_Pass<"stages"> {
  let summary = "Pipeline parallelism: cuts the model into chunks";
  let description = [{
    Cuts at the strategy's `pipeline.cuts`, or else where the costliest chunk costs least, and
    stores those cuts in the strategy. Each op on activations gets its chunk's number in its
    origin. A sum over the batch, and the ops without weights that only lead to it, join the earliest
    chunk that has their operands. Examples: `test/lit/Passes/stages.mlir`.
  }];
}

def LossBlocksPass : Ap_Pass<"loss-blocks"> {
  let summary = "Computes the head and the loss in blocks of tokens";
  let description = [{
    A *head* is a matmul that widens each row, and of whose result only a few numbers for each row
    are left. The pass follows a factor of the rows that no axis splits through the ops' rules, and
    gives each block of `loss_block_tokens` its own copy of those ops. A slice of the head's rows
    moves before the head. For a CPU, a head gets a mask for the rows that the loss drops.
    Examples: `test/lit/Passes/loss-blocks.mlir`.
  }];
}

def BalanceLossPass : Ap_Pass<"balance-loss"> {
  let summary = "Gives each micro-batch a balance loss of its own";
  let description = [{
    Under the strategy's `experts.balance_loss: "micro_batch"`, finds the terms of the loss that are
    not linear in vectors of sums over the batch. Each is computed from one micro-batch's sums, which
    a `dist.reinterpret` takes apart, and is averaged over the micro-batches.
    Examples: `test/lit/Passes/balance-loss.mlir`.
  }];
}

def BackwardPass : Ap_Pass<"backward"> {
  let summary = "Autodiff: adds the gradients of the loss to `@train`";
  let description = [{
    Ends with an `ap.gradient` for each parameter that the output `"loss"` depends on, and one of
    zeros for any other that is marked `has_gradient`. Where ops
    have layouts, `dist.constrain` ops make each gradient inherit its forward op's.
    The gradients are those of the loss times the loss scale, if the strategy has one. A factor
    that is known only after the last micro-batch, as in the root of a mean, is applied to the
    parameters' gradients at the end, unless a forward sweep takes fewer FLOPs.
    Examples: `test/lit/Passes/backward.mlir`.
  }];
}

def RecomputePass : Ap_Pass<"recompute"> {
  let summary = "Activation checkpointing: computes activations again instead of keeping them";
  let description = [{
    Where the backward pass needs a value from inside a segment that the strategy's `recompute`
    names, or that the program marks with `ap.recompute`, it gets a copy of the ops that computed
    it, which read the segment's inputs through `ap.after`. Writes are not copied, and random ops
    draw the same numbers again.
    Examples: `test/lit/Passes/recompute.mlir`.
  }];
}

def InterleaveLossPass : Ap_Pass<"interleave-loss"> {
  let summary = "Computes each block of the loss just before its gradient";
  let description = [{
    Moves the ops of each block of `--ap-loss-blocks` into the backward pass, so that only one
    block's logits exist at a time. If the gradient depends on the loss's value, the blocks stay,
    and the backward pass computes each again. Examples: `test/lit/Passes/loss-blocks.mlir`.
  }];
}

def RegatherPass : Ap_Pass<"regather"> {
  let summary = "Keeps only a rank's shard of the sequence for the backward pass";
  let description = [{
    Where the backward pass needs an activation that the forward pass gathered along the sequence,
    or for the experts, it gathers it again, through `ap.after`.
    Examples: `test/lit/Passes/regather.mlir`.
  }];
}

def ShardingPass : Ap_Pass<"sharding"> {
  let summary = "Shards optimizer state, gradients and parameters (ZeRO)";
  let description = [{
    Gives each parameter a `dist.update_layout` and a `dist.gradient_layout`, which the later passes
    follow. They are split over `sharding` or `dp`, and over `sep`. At stage 3 the parameter itself
    is sharded, and each run of ops in one block gathers its own copy, `prefetch` blocks ahead. Under
    AMP O2 the f32 masters are sharded at every stage, and low-precision copies are gathered.
    Examples: `test/lit/Passes/sharding.mlir`.
  }];
}

def GradientMergePass : Ap_Pass<"gradient-merge"> {
  let summary = "Gradient accumulation: updates once in several steps";
  let description = [{
    Makes `@train` add its gradients to f32 state, and moves the `ap.gradient`s to a new entry
    `@update` that follows every `k_steps`-th call. Each replica keeps its own sums, so they are
    reduced once per update. With loss scaling, the first call of a merge also copies the state that
    the model writes, for a skipped update to restore. Also runs for DGC, which works on the sums.
    Examples: `test/lit/Passes/gradient-merge.mlir`.
  }];
}

def DgcPass : Ap_Pass<"dgc"> {
  let summary = "Deep gradient compression: sends only the largest elements of each gradient";
  let description = [{
    Replaces `@update` by one entry for each sparsity of the ramp. In each, a replica applies
    momentum itself, adds what it has held back, and all-gathers the largest elements with their
    positions. Examples: `test/lit/Passes/dgc.mlir`.
  }];
}

def LocalSgdPass : Ap_Pass<"local-sgd"> {
  let summary = "Local SGD: lets replicas update alone, and averages them periodically";
  let description = [{
    Gives each replica its own partial sums of the gradients, times the number of replicas, and
    adds the entry `@average`. `@evaluate` reads the mean of the replicas' weights.
    Examples: `test/lit/Passes/local-sgd.mlir`.
  }];
}

def OptimizerPass : Ap_Pass<"optimizer"> {
  let summary = "Turns gradients into updates";
  let description = [{
    Replaces each `ap.gradient` by the strategy's optimizer, written in ordinary ops, or by a copy
    of the program's `ap.optimizer`. The type `gradients` makes them outputs instead. Adds the
    optimizer's state in the parameter's layout, the argument `lr` and, with `clip_norm`, the output
    `"grad_norm"`. The state of an f16 or bf16 parameter is f32, and includes its master unless
    `master_weights` is false. The update of a parameter that the model writes starts from the
    written value. With loss scaling, the weights, buffers and optimizer state keep their old values
    if any gradient is not finite, and the outputs `"loss_scale"` and `"skipped"` say so.
    Examples: `test/lit/Passes/optimizer.mlir`.
  }];
}

def ChecksPass : Ap_Pass<"checks"> {
  let summary = "Makes a failed check leave the state as it was";
  let description = [{
    Moves the checks that depend on the inputs alone into the entry `@check`, which runs first,
    if training and evaluation both make them. The others stay, and every write of their entry keeps
    the old value if one fails.
    Examples: `test/lit/Passes/checks.mlir`.
  }];
}

def CsePass : Ap_Pass<"cse"> {
  let summary = "Merges equal ops";
  let description = [{
    Unlike MLIR's `--cse`, it also merges ops that differ in their `ap.origin`. The first stays.
    Examples: `test/lit/Passes/origins.mlir`.
  }];
}

def RingPass : Ap_Pass<"ring"> {
  let summary = "Ring attention: passes keys and values around the `sep` axis";
  let description = [{
    If `context_parallel` is `ring`, replaces each attention, and each gradient of one, by a copy for
    each rank's block of the keys. A `dist.permute` with a `dist.shift` passes the blocks on, and in
    the backward pass their gradients. The outputs merge by their log-sum-exp, in totals that are
    marked `ap.stored`, so that `--ap-fuse` computes each in its place.
    Examples: `test/lit/Passes/ring.mlir`.
  }];
}

def SyncReplicasPass : Ap_Pass<"sync-replicas"> {
  let summary = "Keeps the replicas on CPUs and GPUs bitwise equal";
  let description = [{
    Runs if `target` has both kinds of device, which round differently. Where every position on `dp`
    would compute a new state, an output or a follower's condition by itself, and not by exactly
    rounded ops alone, each element is taken from one position and all-gathered. Under local SGD,
    whose replicas differ by design, it does nothing. Examples: `test/lit/Passes/sync-replicas.mlir`.
  }];
}

def ResidentWeightsPass : Ap_Pass<"resident-weights"> {
  let summary = "Keeps the weights' 16-bit copies between steps";
  let description = [{
    Under `amp`, each conversion of an f32 weight becomes a read of a copy in the state, and each
    write of the weight also writes the copy. Where ZeRO-1 or ZeRO-2 shards the weight, the copy is
    all-gathered after the update. The new entry `@round` makes all copies anew; the runtime runs it
    after weights are set from outside. If `amp.resident_weights` is unset, the pass sets it: to true,
    except under ZeRO-3. Examples: `test/lit/Passes/resident-weights.mlir`.
  }];
}

def ReshardPass : Ap_Pass<"reshard"> {
  let summary = "Resharding: inserts the collectives";
  let description = [{
    Wherever an op takes a value in another layout than it is given in, inserts the cheapest
    redistribution, once per value and layout. Makes iotas and uniform constants anew in each
    layout, and removes `dist.constrain`. A sum over micro-batches comes before the reduction over
    ranks, or under ZeRO 2 and 3 after the reduce-scatter. Under local SGD and DGC, a gradient on its
    way to a parameter is never reduced over the replicas: each goes on with its own partial sum.
    Examples: `test/lit/Passes/reshard.mlir`.
  }];
}

def OutlinePass : Ap_Pass<"outline"> {
  let summary = "Orders ops into loops over the micro-batches";
  let description = [{
    Gathers the ops that run once per micro-batch, and marks them with `dist.loop`. A batch-wide
    value that depends on the inputs alone, such as the count of labels, gets a loop of its own
    first. Those that depend on the weights, and that the backward pass needs for each sample, get a
    forward sweep: a loop marked `dist.sweep`. One that feeds back into the forward pass is refused.
    Examples: `test/lit/Passes/outline.mlir`.
  }];
}

def PlacePass : Ap_Pass<"place"> {
  let summary = "Gives every op and global its pipeline stages";
  let description = [{
    An op on activations runs on its chunk's stage. What depends on the inputs alone or on the
    weights alone is computed wherever it is needed, and a weight lives wherever it is read. The
    update follows its operands. A sum whose addends lie on several stages, such as a tied weight's
    gradient or the gradients' norm, is partial over them until one all-reduce. Any other value
    that a stage lacks arrives by `dist.exchange`.

    The last loop over micro-batches is divided into each chunk's tasks, and so is a forward sweep.
    Examples: `test/lit/Passes/place.mlir`.
  }];
}

def SchedulePass : Ap_Pass<"schedule"> {
  let summary = "Orders a pipeline's tasks and transfers";
  let description = [{
    Makes the table of the strategy's `pipeline.schedule` for the tasks' FLOPs, simulates it, and
    starts all transfers in the order in which the simulation produces their values. Sets the
    entry's `dist.schedule` and `dist.bubble`, and for a forward sweep its `dist.sweep_schedule`.
    Examples: `test/lit/Passes/schedule.mlir`.
  }];
}

def HideCollectivesPass : Ap_Pass<"hide-collectives"> {
  let summary = "Gives each tensor-parallel collective on GPUs a matmul to overlap with";
  let description = [{
    An all-gather of a saved activation starts one matmul earlier. A matmul that nothing needs yet,
    such as a weight's gradient, moves behind the start of a collective. Where there is neither, the
    collective gets `dist.chunks`, and `fuse` cuts it and its own matmul into that many chunks of rows.
    Examples: `test/lit/Passes/hide-collectives.mlir`.
  }];
}

def BucketPass : Ap_Pass<"bucket"> {
  let summary = "Gradient bucketing: groups the gradients' reductions";
  let description = [{
    Gives reductions of one type and group a common `dist.bucket`, and starts each bucket where its
    last gradient is ready. Also applies the strategy's reduction precision, hierarchy and
    communicators. No later pass adds, drops or reorders a collective.
    Examples: `test/lit/Passes/bucket.mlir`.
  }];
}

def PartitionPass : Ap_Pass<"partition"> {
  let summary = "SPMD partitioning: makes one program on local tensors per class of ranks";
  let description = [{
    Ranks whose local shapes are all equal share a `dist.program`; their offsets are
    `dist.per_rank` tables. Shapes are exact, and ops on empty shards disappear, but every rank
    keeps every collective. Micro-batches of one shape share a `dist.repeat`. Refuses a module in which an op takes a value in another layout than it
    is given in. Examples: `test/lit/Passes/partition.mlir`.
  }];
}

def PrintRulesPass : Ap_Pass<"print-rules"> {
  let summary = "Shows each op's sharding rule as a remark";
  let description = [{
    A letter names an index, and `_` a dimension that stays unsharded. `linear` lists operands
    through which a partial sum passes. Examples: `test/lit/Dialect/rules.mlir`.
  }];
}

def FusePass : Ap_ExecPass<"fuse"> {
  let summary = "Kernel fusion: groups ops into kernels";
  let description = [{
    Decides which values live in memory, and computes all others inside the loops that use them; a
    cheap value is recomputed in each, rather than saved for the backward pass. Results that share
    their inputs or rows become one `ap.fusion`. Reshapes, transposes, slices and broadcasts that
    remain outside a fusion are views: strides for a matmul or attention, with no copy.
    First each library op is fitted to the strategy's target: it takes over the bias that follows
    it, is widened to f32, or expands into primitives. On a GPU, matmuls are also padded for tensor
    cores and get their epilogues, and an embedding's gradient becomes `exec.add_rows`.
    Examples: `test/lit/Exec/fuse.mlir`, `fuse-biases.mlir` and `fuse-library-ops.mlir`.
  }];
}

def ExpandPass : Ap_ExecPass<"expand"> {
  let summary = "Expands attention on GPUs into kernels, matmuls and calls of cuDNN";
  let description = [{
    Each attention op, and each gradient of one, names an `exec.expansion` that computes it by
    matmuls, for one block of queries after another. Where cuDNN has a fused kernel for it, a second
    expansion calls that, and the first is its fallback. Causal and window terms of the mask become
    options of the call, and kernels write the other terms as a bias, and dropout's bits as a mask.
    Examples: `test/lit/Exec/expand.mlir`.
  }];
}

def BatchPass : Ap_ExecPass<"batch"> {
  let summary = "Horizontal fusion: lets independent kernels share a launch on GPUs";
  let description = [{
    Between two library calls, kernels that do not need each other become an `exec.batch`. So the
    gradient norm and the optimizer take a few launches for all parameters. Results that it makes
    earlier may take a sixteenth of the state's memory. Examples: `test/lit/Exec/batch.mlir`.
  }];
}

def OverlapPass : Ap_ExecPass<"overlap"> {
  let summary = "Overlaps collectives with computation";
  let description = [{
    Each collective or bucket becomes an `exec.start` in its place, and an `exec.wait` as late as
    possible: before the first use of a result, or at the end of the block or task. A
    reduce-scatter, whose operand is large, also ends before the next one starts. Writes, outputs and
    checks move to the end of their entry. Examples: `test/lit/Exec/overlap.mlir`.
  }];
}

def AllocatePass : Ap_ExecPass<"allocate"> {
  let summary = "Plans memory";
  let description = [{
    Gives every global and every computed tensor a buffer. A tensor is computed where it is bound
    for (state, a loop's total, its place in a bucket) if that memory is free by then, and else is
    copied there. Another takes over the memory of an operand that dies, if its kernel allows, or is
    packed into the scratch arena by its lifetime. Examples: `test/lit/Exec/allocate.mlir`.
  }];
  let options = [Option<"recordsUsage", "usage", "bool", "false", "Adds exec.usage to each entry">];
}

def VerifyPass : Ap_Pass<"verify"> {
  let summary = "Checks what a phase of the compiler must leave behind";
  let description = [{
    Every compilation runs it at the end of each phase. It verifies the ops, their origins and their
    layouts against their sharding rules, and then requires:

    | After | That |
    |---|---|
    | `frontend` | Every op is a primitive |
    | `propagation` | Also, every global and op has layouts |
    | `training` | Also, no gradient is left without its update |
    | `spmd` | Each value is taken in the layout that it is given in, and loops and tasks are closed and scheduled |
    | `exec` | Every collective has a start and a wait, and every computed tensor a buffer of its size |

    Examples: `test/lit/Passes/verify-invalid.mlir`.
  }];
  let options = [Option<"after", "after", "std::string", "", "The phase">];
}

def StripOriginsPass : Pass<"ap-strip-origins", "::mlir::ModuleOp"> {
  let summary = "Removes every `ap.origin`, for reading";
  let description = [{
    The passes decide by origins, so run it last. Examples: `test/lit/Passes/origins.mlir`.
  }];
}

#endif // AUTOPAR_PASSES_PASSES_TD
