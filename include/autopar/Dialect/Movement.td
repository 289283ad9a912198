#ifndef AUTOPAR_DIALECT_MOVEMENT_TD
#define AUTOPAR_DIALECT_MOVEMENT_TD

include "autopar/Dialect/Interfaces.td"

def Ap_ConstantOp : Ap_Op<"constant", [Pure, ConstantLike, AllTypesMatch<["value", "result"]>,
                                       Ap_Localized, Ap_Fusible]> {
  let summary = "A tensor known at compile time";
  let description = [{
    One whose elements are all equal takes no memory and any layout.

    ```mlir
    %half = ap.constant dense<0.5> : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Ap_IotaOp : Ap_Op<"iota", [Pure, Ap_Localized, Ap_Fusible]> {
  let summary = "Each element's index along one dimension";
  let description = [{
    ```mlir
    %columns = ap.iota dim 1 : tensor<8x4xi64>
    ```
  }];
  let arguments = (ins Ap_IntAttr:$dim);
  let results = (outs Ap_Indices:$result);
  let assemblyFormat = "`dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Ap_AfterOp : Ap_Op<"after", [SameOperandsAndResultType, View, Ap_Shardable, Ap_Differentiable,
                                 Ap_Fusible]> {
  let summary = "The identity, as a barrier";
  let description = [{
    What is computed from the result is computed here, after the ops before it, and anew in each
    micro-batch: no pass merges it with an earlier copy or hoists it. Recomputation and the
    gathers of sharded weights read through it. It costs nothing.

    ```mlir
    %again = ap.after %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input);
  // An allocation is removed when unused, but never merged with another.
  let results = (outs Res<Ap_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

class Ap_MovementOp<string mnemonic, list<Trait> traits = []> : Ap_Op<mnemonic, traits # [
    Pure, SameOperandsAndResultElementType, Ap_Shardable, Ap_Differentiable, Ap_Fusible]> {
  let results = (outs Ap_Tensor:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
}

let hasCanonicalizeMethod = 1 in {

def Ap_BroadcastOp : Ap_MovementOp<"broadcast", [View]> {
  let summary = "Repeats a tensor along new dimensions";
  let description = [{
    Dimension i of the input becomes dimension `dims[i]` of the result, and has its size or size 1.

    ```mlir
    %y = ap.broadcast %bias dims [1] : tensor<4xf32> -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, DenseI64ArrayAttr:$dims);
  let assemblyFormat = "$input `dims` $dims attr-dict `:` type($input) `->` type($result)";
}

def Ap_TransposeOp : Ap_MovementOp<"transpose", [View]> {
  let summary = "Reorders dimensions";
  let description = [{
    Dimension i of the result is dimension `dims[i]` of the input.

    ```mlir
    %y = ap.transpose %x dims [2, 0, 1] : tensor<2x3x4xf32> -> tensor<4x2x3xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, DenseI64ArrayAttr:$dims);
  let assemblyFormat = "$input `dims` $dims attr-dict `:` type($input) `->` type($result)";
}

def Ap_ReshapeOp : Ap_MovementOp<"reshape", [View]> {
  let summary = "The same elements, in the same row-major order, in another shape";
  let description = [{
    ```mlir
    %y = ap.reshape %x : tensor<8x6xf32> -> tensor<8x2x3xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Ap_SliceOp : Ap_MovementOp<"slice", [View]> {
  let summary = "A range of one dimension";
  let description = [{
    The range begins at `start`; the result's type gives its length.

    ```mlir
    %y = ap.slice %x dim 1 start 2 : tensor<8x6xf32> -> tensor<8x3xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, Ap_IntAttr:$dim, Ap_IntAttr:$start);
  let assemblyFormat =
      "$input `dim` $dim `start` $start attr-dict `:` type($input) `->` type($result)";
}

} // hasCanonicalizeMethod

def Ap_PadOp : Ap_MovementOp<"pad"> {
  let summary = "Surrounds one dimension with zeros";
  let description = [{
    The input begins at `start` in the result.

    ```mlir
    %y = ap.pad %x dim 1 start 2 : tensor<8x3xf32> -> tensor<8x6xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, Ap_IntAttr:$dim, Ap_IntAttr:$start);
  let assemblyFormat =
      "$input `dim` $dim `start` $start attr-dict `:` type($input) `->` type($result)";
}

def Ap_ConcatOp : Ap_MovementOp<"concat"> {
  let summary = "Joins tensors along one dimension";
  let description = [{
    ```mlir
    %z = ap.concat %x, %y dim 0 : (tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<5x4xf32>
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$inputs, Ap_IntAttr:$dim);
  let assemblyFormat = "$inputs `dim` $dim attr-dict `:` functional-type($inputs, $result)";
}

#endif // AUTOPAR_DIALECT_MOVEMENT_TD
