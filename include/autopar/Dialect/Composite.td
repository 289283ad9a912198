#ifndef AUTOPAR_DIALECT_COMPOSITE_TD
#define AUTOPAR_DIALECT_COMPOSITE_TD

include "autopar/Dialect/Interfaces.td"

class Ap_CompositeOp<string mnemonic, list<Trait> traits = [Pure]>
    : Ap_Op<mnemonic, traits # [DeclareOpInterfaceMethods<CompositeOp>]> {
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class Ap_ActivationOp<string mnemonic, string text, dag attributes = (ins)>
    : Ap_CompositeOp<mnemonic, [Pure, SameOperandsAndResultType]> {
  let summary = text;
  let description = "```mlir\n%y = ap." # mnemonic # " %x : tensor<8xf32>\n```";
  let arguments = !con((ins Ap_Floats:$input), attributes);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Ap_ReluOp : Ap_ActivationOp<"relu", "max(x, 0), with gradient 0 at 0">;
def Ap_SiluOp : Ap_ActivationOp<"silu", "x * logistic(x)">;
def Ap_GeluOp : Ap_ActivationOp<"gelu", "GELU; with `{approximate}`, its tanh form",
                                (ins UnitAttr:$approximate)>;

class Ap_SoftmaxBase<string mnemonic, string text>
    : Ap_ActivationOp<mnemonic, text, (ins Ap_IntAttr:$dim)> {
  let description = "```mlir\n%y = ap." # mnemonic # " %x dim 1 : tensor<8x4xf32>\n```";
  let assemblyFormat = "$input `dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Ap_SoftmaxOp : Ap_SoftmaxBase<"softmax", "Softmax along one dimension">;
def Ap_LogSoftmaxOp : Ap_SoftmaxBase<"log_softmax", "The logarithm of softmax">;

def Ap_DropoutOp : Ap_ActivationOp<"dropout", "Zeroes a share of the elements and rescales the rest",
                                   (ins Ap_DoubleAttr:$rate, Ap_IntAttr:$id)> {
  let description = [{
    The mask is a function of the strategy's seed, the number of steps so far, `id` and each
    element's global index. Give each random op of an entry its own `id`, in [0, 2^32).

    ```mlir
    %y = ap.dropout %x {id = 0, rate = 0.1} : tensor<8x4xf32>
    ```
  }];
  let hasVerifier = 1;
}

def Ap_UniformOp : Ap_CompositeOp<"uniform"> {
  let summary = "Random f32 numbers in [0, 1), drawn as for `ap.dropout`";
  let description = [{
    ```mlir
    %u = ap.uniform {id = 1} : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_IntAttr:$id);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Ap_LinearOp : Ap_CompositeOp<"linear", [Pure, SameOperandsAndResultElementType]> {
  let summary = "x . transpose(weight) + bias";
  let description = [{
    The weight is [outputs, inputs], as in `torch.nn.Linear`. The bias is optional.

    ```mlir
    %y = ap.linear %x, %w, %b : (tensor<8x4xf32>, tensor<6x4xf32>, tensor<6xf32>) -> tensor<8x6xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_Floats:$weight, Optional<Ap_Floats>:$bias);
  let assemblyFormat =
      "$input `,` $weight (`,` $bias^)? attr-dict `:` functional-type(operands, results)";
}

def Ap_EmbeddingOp : Ap_CompositeOp<"embedding", [AllElementTypesMatch<["table", "result"]>]> {
  let summary = "The rows of a table that the indices name";
  let description = [{
    The indices are checked. Row `padding_index`, if given, receives no gradient.

    ```mlir
    %x = ap.embedding %table, %ids : (tensor<97x4xf32>, tensor<2x8xi64>) -> tensor<2x8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$table, Ap_Indices:$indices,
                       OptionalAttr<Ap_IntAttr>:$padding_index);
}

def Ap_LayerNormOp : Ap_CompositeOp<"layer_norm", [Pure, AllTypesMatch<["input", "result"]>,
                                                   AllTypesMatch<["weight", "bias"]>]> {
  let summary = "Layer normalisation over the trailing dimensions that the weight has";
  let description = [{
    ```mlir
    %y = ap.layer_norm %x, %w, %b {eps = 1.0e-5}
        : (tensor<8x4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_Floats:$weight, Ap_Floats:$bias,
                       DefaultValuedAttr<Ap_DoubleAttr, "1e-5">:$eps);
}

def Ap_RmsNormOp : Ap_CompositeOp<"rms_norm", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Root-mean-square normalisation over the trailing dimensions that the weight has";
  let description = [{
    ```mlir
    %y = ap.rms_norm %x, %w {eps = 1.0e-6} : (tensor<8x4xf32>, tensor<4xf32>) -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_Floats:$weight,
                       DefaultValuedAttr<Ap_DoubleAttr, "1e-6">:$eps);
}

def Ap_CrossEntropyOp : Ap_CompositeOp<"cross_entropy",
                                       [AllElementTypesMatch<["logits", "result"]>]> {
  let summary = "Cross entropy between logits and class labels";
  let description = [{
    The classes are the last dimension of `logits`, and `labels` has its other dimensions. Labels
    are checked. A label equal to `ignore_index` (default -100) gives no loss, and `mean` divides
    by the number of the others. With `sum` or `mean` the result is a scalar; with `none` it has
    the labels' shape. `label_smoothing` defaults to 0.

    ```mlir
    %loss = ap.cross_entropy mean %logits, %labels : (tensor<8x97xf32>, tensor<8xi64>) -> tensor<f32>
    ```
  }];
  let arguments = (ins Ap_LossReduction:$reduction, Ap_Floats:$logits, Ap_Indices:$labels,
                       DefaultValuedAttr<Ap_IntAttr, "-100">:$ignore_index,
                       DefaultValuedAttr<Ap_DoubleAttr, "0.0">:$label_smoothing);
  let assemblyFormat =
      "$reduction $logits `,` $labels attr-dict `:` functional-type(operands, results)";
}

def Ap_SdpaOp : Ap_CompositeOp<"sdpa", [Pure, AttrSizedOperandSegments]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    `query`, `key`, `value` and the result are [batch, head, position, width]. `key` and `value`
    may have fewer heads, each serving a run of query heads. `mask` (true where attended) and
    `bias` (added to the scores, differentiable) are [batch, head, query, key], and any of their
    dimensions may have size 1. `causal` also hides keys after the query's position. `scale`
    defaults to 1 / sqrt(width). `rate` and `id` drop probabilities as in `ap.dropout`.

    ```mlir
    %y = ap.sdpa %q, %k, %v mask(%m) {causal}
        : (tensor<2x3x8x4xf32>, tensor<2x3x8x4xf32>, tensor<2x3x8x4xf32>, tensor<2x1x1x8xi1>)
        -> tensor<2x3x8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$query, Ap_Floats:$key, Ap_Floats:$value,
                       Optional<Ap_Booleans>:$mask, Optional<Ap_Floats>:$bias, UnitAttr:$causal,
                       OptionalAttr<Ap_DoubleAttr>:$scale,
                       DefaultValuedAttr<Ap_DoubleAttr, "0.0">:$rate,
                       DefaultValuedAttr<Ap_IntAttr, "0">:$id);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` `(` $mask^ `)`)? (`bias` `(` $bias^ `)`)? attr-dict
    `:` functional-type(operands, results)
  }];
}

def Ap_AssertOp : Ap_CompositeOp<"assert", []> {
  let summary = "Fails the call unless every element is true";
  let description = [{
    The error holds the message, and the op's source line and module. A failed call changes no
    state, on any mesh.

    ```mlir
    ap.assert %positive, "a count is zero" : tensor<8xi1>
    ```
  }];
  let arguments = (ins Ap_Booleans:$condition, StrAttr:$message);
  let results = (outs);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

#endif // AUTOPAR_DIALECT_COMPOSITE_TD
