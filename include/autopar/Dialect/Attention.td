#ifndef AUTOPAR_DIALECT_ATTENTION_TD
#define AUTOPAR_DIALECT_ATTENTION_TD

include "autopar/Dialect/Interfaces.td"

class Ap_AttentionBase<string mnemonic, dag leading, list<Trait> traits = []>
    : Ap_Op<mnemonic, traits # [Pure, IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments,
                                KernelRegion, LowPrecision, Ap_Heavy,
                                Ap_Library<["acceptsStrides"]>]> {
  let arguments = !con((ins Ap_Floats:$query, Ap_Floats:$key, Ap_Floats:$value), leading,
      (ins Optional<Ap_Floats>:$bias, Variadic<Ap_Tensor>:$mask_inputs,
           TypedArrayAttrBase<DenseI64ArrayAttr, "lists of dimensions">:$mask_dims,
           Ap_DoubleAttr:$scale, Ap_DoubleAttr:$keep_scale));
  let regions = (region SizedRegion<1>:$mask);
  let hasRegionVerifier = 1;
  let extraClassDefinition = [{
    bool $cppClass::acceptsStrides(unsigned operand, ::llvm::ArrayRef<int64_t> strides) {
      return acceptsAttentionStrides(*this, operand, strides);
    }
  }];
  string tail = [{
    (`bias` `(` $bias^ `)`)? `mask` `(` $mask_inputs `)` `dims` $mask_dims attr-dict
    `:` functional-type(operands, results) $mask
  }];
}

def Ap_AttentionOp : Ap_AttentionBase<"attention", (ins), [Ap_Differentiable]> {
  let summary = "Blockwise attention, which never stores the scores";
  let description = [{
    `query`, `key`, `value` and `output` are [batch, position, head, width]. The scores are
    `scale * query . key + bias` over [batch, head, query, key]; a dimension of `bias` may have
    size 1. `log_sum_exp` is [batch, head, query], in f32 unless the operands are f64, and has no
    gradient. A row that attends to nothing gives 0. `key` and `value` may have fewer heads, each of
    which serves consecutive heads of `query`. The heads then stay unsharded, so `ap.sdpa` repeats
    them through views, which `--ap-fuse` folds into the op.

    The region says, for one score, whether it is attended and whether dropout keeps it; kept
    probabilities are multiplied by `keep_scale`. It holds elementwise ops on one element of each
    mask input. `dims` lays each input's dimensions along those of the scores, with -1 for one of
    size 1, so an iota gives the region a global index. Canonicalisation moves the producers of
    mask inputs into the region.

    ```mlir
    %out, %lse = ap.attention %q, %k, %v mask(%i, %i) dims [array<i64: 2>, array<i64: 3>]
        {keep_scale = 1.0, scale = 0.5}
        : (tensor<2x8x3x4xf32>, tensor<2x8x3x4xf32>, tensor<2x8x3x4xf32>, tensor<8xi64>,
           tensor<8xi64>) -> (tensor<2x8x3x4xf32>, tensor<2x3x8xf32>) {
    ^bb0(%query: tensor<i64>, %key: tensor<i64>):
      %causal = ap.compare ge %query, %key : tensor<i64>
      %kept = ap.constant dense<true> : tensor<i1>
      ap.yield %causal, %kept : tensor<i1>, tensor<i1>
    }
    ```
  }];
  let results = (outs Ap_Floats:$output, Ap_Floats:$log_sum_exp);
  let assemblyFormat = "$query `,` $key `,` $value" # tail;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// Whether queries differ in the keys that they attend to, as under a causal mask.
    bool masksByQuery();
  }];
}

def Ap_AttentionGradOp : Ap_AttentionBase<"attention_grad",
    (ins Ap_Floats:$output, Ap_Floats:$log_sum_exp, Ap_Floats:$output_gradient)> {
  let summary = "The gradients of `ap.attention`";
  let description = [{
    Takes the operands, attributes and region of the `ap.attention`, and after `value` its two
    results and the gradient of its output. Gives the gradients of query, key and value, and
    optionally of the bias. `--ap-backward` makes it.
  }];
  let results = (outs Ap_Floats:$query_gradient, Ap_Floats:$key_gradient,
                      Ap_Floats:$value_gradient, Optional<Ap_Floats>:$bias_gradient);
  let assemblyFormat =
      "$query `,` $key `,` $value `,` $output `,` $log_sum_exp `,` $output_gradient" # tail;
}

#endif // AUTOPAR_DIALECT_ATTENTION_TD
