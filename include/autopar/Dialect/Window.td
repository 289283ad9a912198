#ifndef AUTOPAR_DIALECT_WINDOW_TD
#define AUTOPAR_DIALECT_WINDOW_TD

include "autopar/Dialect/Interfaces.td"

// The ops that slide a window over one to three spatial dimensions. Along each, element k of
// window o is element o * stride + k * dilation - padding of the input.
defvar Ap_Sliding = (ins DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$padding,
                         DenseI64ArrayAttr:$dilations);

def Ap_ConvOp : Ap_Op<"conv", [Pure, LowPrecision, SameOperandsAndResultElementType,
                               DeclareOpInterfaceMethods<CompositeOp>]> {
  let summary = "Convolution as in PyTorch: strided, dilated, grouped or transposed";
  let description = [{
    The input and the result are [batch, channel, spatial...], with one to three spatial dimensions.
    The weight is [outputs, inputs / groups, window...], or with `transposed`
    [inputs, outputs / groups, window...]. The bias is optional. `padding` counts the zeros before
    each spatial dimension; the result's type says how far it reaches at the other end.

    ```mlir
    %y = ap.conv %x, %w {strides = array<i64: 2>, padding = array<i64: 1>, dilations = array<i64: 1>}
        : (tensor<8x3x10xf32>, tensor<5x3x3xf32>) -> tensor<8x5x5xf32>
    ```
  }];
  let arguments = !con((ins Ap_Floats:$input, Ap_Floats:$weight, Optional<Ap_Floats>:$bias),
                       Ap_Sliding,
                       (ins DefaultValuedAttr<Ap_IntAttr, "1">:$groups, UnitAttr:$transposed));
  let results = (outs Ap_Floats:$result);
  let assemblyFormat =
      "$input `,` $weight (`,` $bias^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Ap_PoolOp : Ap_Op<"pool", [Pure, SameOperandsAndResultElementType,
                               DeclareOpInterfaceMethods<CompositeOp>]> {
  let summary = "The `max`, `min` or `sum` of each window";
  let description = [{
    Tensors and `padding` are as for `ap.conv`. What lies outside the input does not count. Of equal
    extremes, the first gets the gradient.

    ```mlir
    %y = ap.pool max %x {window = array<i64: 3>, strides = array<i64: 2>, padding = array<i64: 1>,
                         dilations = array<i64: 1>} : (tensor<8x3x10xf32>) -> tensor<8x3x5xf32>
    ```
  }];
  let arguments = !con((ins Ap_Combiner:$combiner, Ap_Floats:$input, DenseI64ArrayAttr:$window),
                       Ap_Sliding);
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = "$combiner $input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Ap_UnfoldOp : Ap_Op<"unfold", [Pure, SameOperandsAndResultElementType, Ap_Shardable,
                                   Ap_Differentiable, Ap_Fusible]> {
  let summary = "The elements of each window";
  let description = [{
    The input is [batch, spatial..., channel]. In the result each spatial dimension has become two:
    the windows, and a window's elements. Those outside the input are 0.

    ```mlir
    %y = ap.unfold %x {strides = array<i64: 2>, padding = array<i64: 1>, dilations = array<i64: 1>}
        : tensor<8x10x4xf32> -> tensor<8x5x3x4xf32>
    ```
  }];
  let arguments = !con((ins Ap_Numbers:$input), Ap_Sliding);
  let results = (outs Ap_Numbers:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Ap_ConvolveOp : Ap_Op<"convolve", [Pure, SameOperandsAndResultElementType, LowPrecision,
    Ap_Heavy, Ap_Differentiable,
    Ap_Library<["getParameters", "getWork", "getWorkShare", "getWorkspaceBytes", "takes16Bits"]>]> {
  let summary = "A convolution, or one of its two transposes";
  let description = [{
    Three tensors are related by `output[n, o, g, f] = sum of input[n, i, g, c] * weight[g, f, k, c]`
    over c and k, where n is the batch, g the group, c and f are channels, and i is element k of
    window o. Each of i, k and o stands for one to three dimensions. The keyword names the result,
    and the operands are the other two, in the order input, weight, output. The input has `padding`
    at both ends, and as many windows as fit.

    ```mlir
    %y = ap.convolve output %x, %w
        {strides = array<i64: 2>, padding = array<i64: 1>, dilations = array<i64: 1>}
        : (tensor<8x10x1x3xf32>, tensor<1x5x3x3xf32>) -> tensor<8x5x1x5xf32>
    ```
  }];
  let arguments = !con((ins Ap_ConvolutionPart:$part, Ap_Floats:$lhs, Ap_Floats:$rhs), Ap_Sliding);
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = "$part $lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The input, the weight and the output.
    ::std::array<::mlir::Value, 3> getParts();
  }];
}

#endif // AUTOPAR_DIALECT_WINDOW_TD
