#ifndef AUTOPAR_DIALECT_CUSTOM_GRADIENT_TD
#define AUTOPAR_DIALECT_CUSTOM_GRADIENT_TD

include "autopar/Dialect/Interfaces.td"

def Ap_CustomGradientOp : Ap_Op<"custom_gradient", [SameOperandsAndResultType, View, Ap_Shardable]> {
  let summary = "The identity, as a result of a function with a backward pass of its own";
  let description = [{
    The result's gradient does not flow to the operand. `ap.gradient_of` reads it, ordinary ops
    compute the gradients of the function's inputs, and `ap.pass_gradient` hands those on.
    `--ap-backward` moves these ops to where the gradient is known. All results of one call share an
    `id`, and come after the call's inputs.

    This reverses the gradient of `%x`:

    ```mlir
    %y = ap.custom_gradient %x {id = 0} : tensor<8xf32>
    %dy = ap.gradient_of %y : tensor<8xf32>
    %dx = ap.neg %dy : tensor<8xf32>
    ap.pass_gradient %dx to %x {id = 0} : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_IntAttr:$id);
  // An allocation is removed when unused, but never merged with another.
  let results = (outs Res<Ap_Floats, "", [MemAlloc]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Ap_GradientOfOp : Ap_Op<"gradient_of", [Pure, SameOperandsAndResultType, Ap_Shardable]> {
  let summary = "The gradient of an `ap.custom_gradient`, or zeros if the loss does not use it";
  let description = [{
    Only the `ap.pass_gradient` ops with that op's `id`, and checks, may depend on it.

    ```mlir
    %dy = ap.gradient_of %y : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input);
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Ap_PassGradientOp : Ap_Op<"pass_gradient", [SameTypeOperands, Ap_Shardable]> {
  let summary = "Adds to the gradient of an input of a function with a backward pass of its own";
  let description = [{
    It does so if the loss uses an `ap.custom_gradient` with the same `id`.

    ```mlir
    ap.pass_gradient %dx to %x {id = 0} : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$gradient, Ap_Floats:$target, Ap_IntAttr:$id);
  let assemblyFormat = "$gradient `to` $target attr-dict `:` type($gradient)";
}

#endif // AUTOPAR_DIALECT_CUSTOM_GRADIENT_TD
