#ifndef AUTOPAR_DIALECT_MATMUL_TD
#define AUTOPAR_DIALECT_MATMUL_TD

include "autopar/Dialect/Interfaces.td"

def Ap_DotOp : Ap_Op<"dot", [Pure, LowPrecision, Ap_Heavy, Ap_Differentiable,
    Ap_Library<["getWork", "getWorkspaceBytes", "acceptsStrides", "arrange", "takesBias"]>]> {
  let summary = "A matmul or other contraction, written as an einsum";
  let description = [{
    Each letter names a dimension of two or all three tensors, and stands at most once in each.
    Letters that the result lacks are summed over. f16 and bf16 accumulate in f32.

    Code generation for a GPU makes two more forms, which no serial program may hold: with a `bias`
    that is added along the result's last dimension, and with an f32 result of f16 or bf16 operands.

    ```mlir
    %y = ap.dot "bsk,kn->bsn" %x, %w : (tensor<2x8x4xf32>, tensor<4x6xf32>) -> tensor<2x8x6xf32>
    ```
  }];
  let arguments = (ins StrAttr:$equation, Ap_Numbers:$lhs, Ap_Numbers:$rhs,
                       Optional<Ap_Floats>:$bias);
  let results = (outs Ap_Numbers:$result);
  let assemblyFormat = [{
    $equation $lhs `,` $rhs (`bias` `(` $bias^ `)`)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasCanonicalizer = 1;
  let extraClassDeclaration = [{
    /// The letters of the left operand, the right operand and the result.
    ::std::array<::std::string, 3> getLetters();
    int64_t getSize(char letter);
    /// Whether it has neither a bias nor a wider result.
    bool isPlain();
  }];
}

#endif // AUTOPAR_DIALECT_MATMUL_TD
