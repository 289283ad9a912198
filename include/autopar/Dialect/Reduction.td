#ifndef AUTOPAR_DIALECT_REDUCTION_TD
#define AUTOPAR_DIALECT_REDUCTION_TD

include "autopar/Dialect/Interfaces.td"

def Ap_ReduceOp : Ap_Op<"reduce", [Pure, SameOperandsAndResultElementType, Ap_Shardable,
                                   Ap_Differentiable, Ap_Loop]> {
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
                               Ap_Loop]> {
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

def Ap_TopKOp : Ap_Op<"top_k", [Pure, Ap_Shardable]> {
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
