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
def Ap_LeakyReluOp : Ap_ActivationOp<"leaky_relu", "x if x > 0, else slope * x",
    (ins DefaultValuedAttr<Ap_DoubleAttr, "0.01">:$slope)>;
def Ap_EluOp : Ap_ActivationOp<"elu", "scale * (x if x > 0, else alpha * expm1(input_scale * x))",
    (ins DefaultValuedAttr<Ap_DoubleAttr, "1.0">:$alpha,
         DefaultValuedAttr<Ap_DoubleAttr, "1.0">:$scale,
         DefaultValuedAttr<Ap_DoubleAttr, "1.0">:$input_scale)>;
def Ap_HardSigmoidOp : Ap_ActivationOp<"hard_sigmoid",
    "(x + 3) / 6 clamped to [0, 1], with gradient 0 at the bounds">;
def Ap_HardSwishOp : Ap_ActivationOp<"hard_swish", "x * hard_sigmoid(x)">;
def Ap_SoftplusOp : Ap_ActivationOp<"softplus",
    "log(1 + exp(beta * x)) / beta, or x where beta * x > threshold",
    (ins DefaultValuedAttr<Ap_DoubleAttr, "1.0">:$beta,
         DefaultValuedAttr<Ap_DoubleAttr, "20.0">:$threshold)>;
def Ap_MishOp : Ap_ActivationOp<"mish", "x * tanh(softplus(x))">;

def Ap_TanOp : Ap_ActivationOp<"tan", "Tangent">;
def Ap_SinhOp : Ap_ActivationOp<"sinh", "Hyperbolic sine">;
def Ap_CoshOp : Ap_ActivationOp<"cosh", "Hyperbolic cosine">;
def Ap_AsinOp : Ap_ActivationOp<"asin", "Inverse sine">;
def Ap_AcosOp : Ap_ActivationOp<"acos", "Inverse cosine">;
def Ap_AtanOp : Ap_ActivationOp<"atan", "Inverse tangent">;
def Ap_AsinhOp : Ap_ActivationOp<"asinh", "Inverse hyperbolic sine">;
def Ap_AcoshOp : Ap_ActivationOp<"acosh", "Inverse hyperbolic cosine">;
def Ap_AtanhOp : Ap_ActivationOp<"atanh", "Inverse hyperbolic tangent">;

class Ap_BinaryCompositeOp<string mnemonic, string text, Type type>
    : Ap_ActivationOp<mnemonic, text> {
  let description = "```mlir\n%z = ap." # mnemonic # " %x, %y : tensor<8xf32>\n```";
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

def Ap_Atan2Op : Ap_BinaryCompositeOp<"atan2", "The angle of the point (rhs, lhs)", Ap_Floats>;
def Ap_ModOp : Ap_BinaryCompositeOp<"mod", "Remainder with the sign of y; of integers, 0 if y is 0",
                                    Ap_Numbers>;

// As in `ap.reduce`, `dims` ascend and the result lacks them.
class Ap_CompositeReductionOp<string mnemonic, string text, Type type, dag attributes = (ins)>
    : Ap_CompositeOp<mnemonic, [Pure, SameOperandsAndResultElementType]> {
  let summary = text;
  let description =
      "```mlir\n%y = ap." # mnemonic # " %x dims [1] : tensor<8x4xf32> -> tensor<8xf32>\n```";
  let arguments = !con((ins type:$input, DenseI64ArrayAttr:$dims), attributes);
  let results = (outs type:$result);
  let assemblyFormat = "$input `dims` $dims attr-dict `:` type($input) `->` type($result)";
  let extraClassDefinition =
      "::llvm::LogicalResult $cppClass::verify() { return verifyReducedDims(*this, getDims()); }";
}

def Ap_ProdOp : Ap_CompositeReductionOp<"prod", "The product over some dimensions", Ap_Numbers>;
def Ap_LogSumExpOp : Ap_CompositeReductionOp<"logsumexp", "log(sum(exp(x))), without overflow",
                                             Ap_Floats>;
def Ap_VarianceOp : Ap_CompositeReductionOp<"variance",
    "sum((x - mean(x))^2) / (count - correction)", Ap_Floats,
    (ins DefaultValuedAttr<Ap_DoubleAttr, "0.0">:$correction)>;
def Ap_VectorNormOp : Ap_CompositeReductionOp<"vector_norm",
    "sum(|x|^order)^(1 / order), as `torch.linalg.vector_norm`", Ap_Floats,
    (ins DefaultValuedAttr<Ap_DoubleAttr, "2.0">:$order)>;

class Ap_ArgExtremeOp<string mnemonic, string extreme> : Ap_CompositeOp<mnemonic> {
  let summary = "The position of the first " # extreme # " or NaN; with `{last}`, of the last";
  let description =
      "```mlir\n%at = ap." # mnemonic # " %x dim 1 : tensor<8x4xf32> -> tensor<8xi64>\n```";
  let arguments = (ins Ap_Tensor:$input, Ap_IntAttr:$dim, UnitAttr:$last);
  let results = (outs Ap_Indices:$result);
  let assemblyFormat = "$input `dim` $dim attr-dict `:` type($input) `->` type($result)";
}

def Ap_ArgMaxOp : Ap_ArgExtremeOp<"argmax", "maximum">;
def Ap_ArgMinOp : Ap_ArgExtremeOp<"argmin", "minimum">;

def Ap_ScatterOp : Ap_CompositeOp<"scatter", [Pure, AllTypesMatch<["input", "result"]>,
                                              AllElementTypesMatch<["input", "updates"]>]> {
  let summary = "The input, with the indexed elements overwritten";
  let description = [{
    `dims` and `indices` are as in `ap.scatter_add`. Of several writes to one element the last wins,
    and each gets that element's gradient, as in PyTorch.

    ```mlir
    %y = ap.scatter %table, %rows[%ids] dims [-1, 1]
        : (tensor<97x4xf32>, tensor<8x4xf32>, tensor<8x4xi64>) -> tensor<97x4xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, Ap_Tensor:$updates, Variadic<Ap_Indices>:$indices,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = [{
    $input `,` $updates `` `[` $indices `]` `dims` $dims attr-dict
    `:` functional-type(operands, results)
  }];
}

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

def Ap_LinearOp : Ap_CompositeOp<"linear", [Pure, LowPrecision, SameOperandsAndResultElementType]> {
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

def Ap_BatchNormOp : Ap_CompositeOp<"batch_norm", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "(x - mean) / sqrt(variance + eps) * weight + bias, for each channel";
  let description = [{
    The channels are dimension 1. In training, `mean` and `variance` come from `ap.reduce` and
    `ap.variance`, and so cover the global batch. In evaluation they are the running statistics.

    ```mlir
    %y = ap.batch_norm %x, %mean, %variance, %w, %b
        : (tensor<8x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
        -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_Floats:$mean, Ap_Floats:$variance, Ap_Floats:$weight,
                       Ap_Floats:$bias, DefaultValuedAttr<Ap_DoubleAttr, "1e-5">:$eps);
}

def Ap_GroupNormOp : Ap_CompositeOp<"group_norm", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Group normalisation; with one channel in a group, instance normalisation";
  let description = [{
    The channels are dimension 1, and `weight` and `bias` have an element for each.

    ```mlir
    %y = ap.group_norm %x, %w, %b {groups = 2}
        : (tensor<8x4x5xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<8x4x5xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, Ap_Floats:$weight, Ap_Floats:$bias, Ap_IntAttr:$groups,
                       DefaultValuedAttr<Ap_DoubleAttr, "1e-5">:$eps);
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

def Ap_NllLossOp : Ap_CompositeOp<"nll_loss", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "The negative log likelihood of class labels";
  let description = [{
    It is `ap.cross_entropy` for an input of log probabilities. An optional `weight` scales each
    class's loss, and `mean` then divides by the sum of the labels' weights.

    ```mlir
    %loss = ap.nll_loss mean %x, %labels, %weight
        : (tensor<8x97xf32>, tensor<8xi64>, tensor<97xf32>) -> tensor<f32>
    ```
  }];
  let arguments = (ins Ap_LossReduction:$reduction, Ap_Floats:$input, Ap_Indices:$labels,
                       Optional<Ap_Floats>:$weight,
                       DefaultValuedAttr<Ap_IntAttr, "-100">:$ignore_index,
                       DefaultValuedAttr<Ap_DoubleAttr, "0.0">:$label_smoothing);
  let assemblyFormat = [{
    $reduction $input `,` $labels (`,` $weight^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Ap_SdpaOp : Ap_CompositeOp<"sdpa", [Pure, LowPrecision, AttrSizedOperandSegments]> {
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
