#ifndef AUTOPAR_DIALECT_REDUCTION_TD
#define AUTOPAR_DIALECT_REDUCTION_TD

include "autopar/Dialect/Interfaces.td"

def Ap_ReduceOp : Ap_Op<"reduce", [Pure, SameOperandsAndResultElementType, Ap_Shardable,
                                   Ap_Differentiable, Ap_Combining]> {
  let summary = "The `sum`, `max` or `min` over some dimensions";
  let description = [{
    `dims` ascend, and the result lacks them. Booleans take `max` (any) and `min` (all). Elements
    that tie for a `max` or `min` share its gradient evenly.

    ```mlir
    %y = ap.reduce sum %x dims [1] : tensor<8x4xf32> -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Combiner:$combiner, Ap_Tensor:$input, DenseI64ArrayAttr:$dims);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat =
      "$combiner $input `dims` $dims attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<int64_t> getKeptDims();
  }];
}

def Ap_ScanOp : Ap_Op<"scan", [Pure, SameOperandsAndResultType, Ap_Shardable, Ap_Differentiable,
                               Ap_Combining]> {
  let summary = "Cumulative sum along one dimension";
  let description = [{
    With `reverse`, it runs from the end.

    ```mlir
    %y = ap.scan %x dim 1 : tensor<8x4xf32>
    %z = ap.scan %x dim 1 reverse : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Numbers:$input, Ap_IntAttr:$dim, UnitAttr:$reverse);
  let results = (outs Ap_Numbers:$result);
  let assemblyFormat = "$input `dim` $dim (`reverse` $reverse^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Ap_SortOp : Ap_Op<"sort", [Pure, Ap_Shardable,
    Ap_Library<["getParameters", "getWork", "getWorkspaceBytes", "expand"]>]> {
  let summary = "The first positions of each row's stable sort";
  let description = [{
    Rows run along the last dimension. A result with shorter rows is a top-k by value. NaN is the
    largest, -0 equals +0, and equal elements keep their order in both directions. `ap.gather`
    gives the values, and so their gradient.

    ```mlir
    %positions = ap.sort %x descending : tensor<2x100xf32> -> tensor<2x5xi64>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, UnitAttr:$descending);
  let results = (outs Ap_Indices:$result);
  let assemblyFormat =
      "$input (`descending` $descending^)? attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Ap_TopKOp : Ap_Op<"top_k", [Pure, FullPrecision, Ap_Shardable, Ap_Library<["getWork"]>]> {
  let summary = "The positions of each row's elements of largest magnitude";
  let description = [{
    The result's last dimension says how many. Positions ascend; of equal elements the first wins.

    ```mlir
    %positions = ap.top_k %x : tensor<2x100xf32> -> tensor<2x5xi64>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[F32]>:$input);
  let results = (outs Ap_Indices:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

#endif // AUTOPAR_DIALECT_REDUCTION_TD
