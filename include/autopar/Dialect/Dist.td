#ifndef AUTOPAR_DIALECT_DIST_TD
#define AUTOPAR_DIALECT_DIST_TD

include "autopar/Dialect/DistBase.td"
include "autopar/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

class Dist_Op<string mnemonic, list<Trait> traits = []> : Op<Dist_Dialect, mnemonic, traits>;

def Dist_ConstrainOp : Dist_Op<"constrain", [Pure, SameOperandsAndResultType, Ap_Shardable,
                                             Ap_Differentiable]> {
  let summary = "Gives a value a layout";
  let description = [{
    With `keep_partial`, only the splits are fixed, and a pending sum may stay pending.

    ```mlir
    %y = dist.constrain %x "[8:dp, 4]" : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, AnyAttrOf<[Dist_LayoutAttr, StrAttr]>:$layout,
                       UnitAttr:$keep_partial);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = [{
    $input custom<Layout>($layout) (`keep_partial` $keep_partial^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Dist_ReinterpretOp : Dist_Op<"reinterpret", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Reads each rank's shard as a shard of another tensor";
  let description = [{
    Moves no data. It is how a program speaks of what replicas hold apart: the addends of a partial
    sum become the rows of a tensor. Unlike any other op's, its result depends on the mesh.

    ```mlir
    %rows = dist.reinterpret %x <"[4] partial(dp)" -> "[2:dp, 4]">
        : tensor<4xf32> -> tensor<2x4xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, Dist_ShardingAttr:$sharding);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$input $sharding attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

class Dist_StepOp<string mnemonic, string kind, string text, string source, string target,
                  list<Trait> traits = []>
    : Dist_Op<mnemonic, traits # [SameOperandsAndResultElementType, RedistributionOp]> {
  let summary = text;
  let description = "Its types are global before `--ap-partition` and local after.\n\n```mlir\n"
      # "%y = dist." # mnemonic # " %x <\"" # source # "\" -> \"" # target
      # "\">\n    : tensor<8x4xf32> -> tensor<8x4xf32>\n```";
  let arguments = (ins Ap_Tensor:$input, Dist_ShardingAttr:$sharding,
                       OptionalAttr<StrAttr>:$reason);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$input $sharding attr-dict `:` type($input) `->` type($result)";
  let extraClassDeclaration = [{
    ::autopar::StepKind getStepKind() { return ::autopar::StepKind::}] # kind # [{; }
  }];
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::verify() { return verifyStep(*this); }
  }];
  let hasVerifier = 1;
}

def Dist_SliceOp : Dist_StepOp<"slice", "Slice", "Each rank keeps a part of its shard",
                               "[8, 4]", "[8:x, 4]", [Pure]>;
def Dist_UnreduceOp : Dist_StepOp<"unreduce", "Unreduce",
    "Makes a value partial: one rank keeps it and the others hold zero",
    "[8, 4]", "[8, 4] partial(x)", [Pure]>;

// Collectives are not pure: a rank that does not use a result must still take part.
def Dist_AllReduceOp : Dist_StepOp<"all_reduce", "AllReduce", "Completes a reduction",
                                   "[8, 4] partial(x)", "[8, 4]">;
def Dist_AllGatherOp : Dist_StepOp<"all_gather", "AllGather", "Undoes a split",
                                   "[8:x, 4]", "[8, 4]">;
def Dist_ReduceScatterOp : Dist_StepOp<"reduce_scatter", "ReduceScatter",
    "Completes a reduction and splits the result", "[8, 4] partial(x)", "[8:x, 4]">;
def Dist_AllToAllOp : Dist_StepOp<"all_to_all", "AllToAll", "Moves a split to another factor",
                                  "[8:x, 4]", "[8, 4:x]">;
def Dist_PermuteOp : Dist_StepOp<"permute", "Permute", "Moves full shards between ranks",
                                 "[8:x, 4]", "[8:y, 4]">;
def Dist_ExchangeOp : Dist_StepOp<"exchange", "Exchange",
    "Ranks send each other the boxes they need", "[8:x, 4]", "[2 x 4:x, 4]">;

// An op that only groups others. Its results are the values that it yields, with their layouts.
class Dist_GroupOp<string mnemonic, list<Trait> traits> : Dist_Op<mnemonic, traits # [SingleBlock]> {
  let results = (outs Variadic<Ap_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def Dist_LoopOp : Dist_GroupOp<"loop", [HasParent<"::autopar::ap::EntryOp">]> {
  let summary = "The ops that run once for each micro-batch";
  let description = [{
    Only all-reduces over the axis `micro` leave it. In a pipeline it holds only `dist.task`s.
    `--ap-partition` turns it into `dist.repeat`s.

    ```mlir
    %sum = dist.loop -> tensor<f32> {
      %total = dist.all_reduce %x <"[] partial(micro)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %total : tensor<f32>
    }
    ```
  }];
  let assemblyFormat = "(`->` type($results)^)? attr-dict-with-keyword $region";
}

def Dist_TaskOp : Dist_GroupOp<"task", [HasParent<"LoopOp">]> {
  let summary = "The `forward`, `backward` or `weights` work of one pipeline chunk";
  let description = [{
    A value reaches another chunk only through a `dist.exchange` in the task that needs it.

    ```mlir
    %y = dist.task forward 0 -> tensor<8xf32> {
      %0 = ap.exp %x : tensor<8xf32>
      ap.yield %0 : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Dist_TaskKind:$kind, ConfinedAttr<I32Attr, [IntNonNegative]>:$chunk);
  let assemblyFormat = "$kind $chunk (`->` type($results)^)? attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    ::autopar::Task getTask() { return {static_cast<TaskKind>(getKind()), static_cast<int>(getChunk())}; }
  }];
}

def Dist_BucketOp : Dist_GroupOp<"bucket", [IsolatedFromAbove]> {
  let summary = "Collectives of one kind that start together";
  let description = [{
    Each takes one argument of the region and gives one result, in order. All-reduces become one
    collective over adjacent buffers.

    ```mlir
    %s:2 = dist.bucket(%x, %y) : (tensor<4xf32>, tensor<f32>) -> (tensor<4xf32>, tensor<f32>) {
    ^bb0(%a: tensor<4xf32>, %b: tensor<f32>):
      %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
      %1 = dist.all_reduce %b <"[] partial(dp)" -> "[]"> : tensor<f32> -> tensor<f32>
      ap.yield %0, %1 : tensor<4xf32>, tensor<f32>
    }
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$inputs);
  let assemblyFormat =
      "`(` $inputs `)` `:` functional-type($inputs, $results) attr-dict-with-keyword $region";
}

def Dist_ProgramOp : Dist_Op<"program", [IsolatedFromAbove, NoTerminator, SingleBlock, SymbolTable,
                                         NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "The program of the ranks that have the same local shapes";
  let description = [{
    Holds globals and entries whose types are local.

    ```mlir
    dist.program ranks [0, 1] {
      ap.global input @x : tensor<4x4xf32> {dist.layout = #dist.layout<"[8:dp, 4]">}
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$ranks);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`ranks` $ranks attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Dist_RepeatOp : Dist_Op<"repeat", [IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments,
    RangedTypesMatchWith<"results match the totals", "totals", "results", "$_self">]> {
  let summary = "A loop over micro-batches of one shape";
  let description = [{
    Runs its region for the micro-batches [first, first + count). The region takes the inputs and
    then the running totals, and yields the next totals, which are kept in place.

    The loops of an entry that have a `chunk` are its pipeline. They run together, task by task, in
    the order of the entry's `dist.schedule`.

    ```mlir
    %sum = dist.repeat 3 from 0 inputs(%x : tensor<4xf32>) totals(%zero : tensor<4xf32>) {
    ^bb0(%a: tensor<4xf32>, %total: tensor<4xf32>):
      %next = ap.add %total, %a : tensor<4xf32>
      ap.yield %next : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Ap_IntAttr:$count, Ap_IntAttr:$first, Variadic<Ap_Tensor>:$inputs,
                       Variadic<Ap_Tensor>:$totals, OptionalAttr<Ap_IntAttr>:$chunk);
  let results = (outs Variadic<Ap_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $count `from` $first (`inputs` `(` $inputs^ `:` type($inputs) `)`)?
    (`totals` `(` $totals^ `:` type($totals) `)`)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def Dist_SuspendOp : Dist_Op<"suspend", [HasParent<"RepeatOp">]> {
  let summary = "Ends a task of a pipeline's chunk";
  let description = [{
    The ops before the first are the forward task, those after it the backward task, and those after
    a second the task of the weights' gradients. Other micro-batches run in between.

    ```mlir
    dist.suspend
    ```
  }];
  let assemblyFormat = "attr-dict";
}

class Dist_LinkOp<string mnemonic> : Dist_Op<mnemonic, [HasParent<"RepeatOp">]> {
  dag common = (ins Ap_IntAttr:$link, Dist_ShardingAttr:$sharding);
  let hasVerifier = 1;
}

def Dist_SendOp : Dist_LinkOp<"send"> {
  let summary = "Hands a value to another chunk of the pipeline";
  let description = [{
    The schedule says when it travels, to the `dist.receive` with the same `link`.

    ```mlir
    dist.send 0, %x <"[8:micro] stages(0)" -> "[8:micro] stages(1)"> : tensor<2xf32>
    ```
  }];
  let arguments = !con((ins Ap_Tensor:$input), common);
  let assemblyFormat = "$link `,` $input $sharding attr-dict `:` type($input)";
}

def Dist_TapOp : Dist_Op<"tap"> {
  let summary = "Shows a rank's shard of a value to `autopar verify`";
  let description = [{
    `--ap-partition` adds one for each result of an op that has the attribute `dist.taps`, which is
    the first result's number.

    ```mlir
    dist.tap 3, %x : tensor<2xf64>
    ```
  }];
  let arguments = (ins Ap_IntAttr:$number, Ap_Tensor:$input);
  let assemblyFormat = "$number `,` $input attr-dict `:` type($input)";
}

def Dist_ReceiveOp : Dist_LinkOp<"receive"> {
  let summary = "The value of a `dist.send`";
  let description = [{
    ```mlir
    %x = dist.receive 0 <"[8:micro] stages(0)" -> "[8:micro] stages(1)"> : tensor<2xf32>
    ```
  }];
  let arguments = common;
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$link $sharding attr-dict `:` type($result)";
}

def Dist_PerRankOp : Dist_Op<"per_rank", [Pure]> {
  let summary = "A number that differs between the ranks of a program";
  let description = [{
    `values` follows the order of the program's `ranks`. In a `dist.repeat` it has them for each
    micro-batch in turn.

    ```mlir
    %offset = dist.per_rank [0, 4] : tensor<i64>
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$values);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
  let hasVerifier = 1;
}

#endif // AUTOPAR_DIALECT_DIST_TD
