#ifndef AUTOPAR_DIALECT_EXEC_TD
#define AUTOPAR_DIALECT_EXEC_TD

include "autopar/Dialect/Base.td"
include "autopar/Dialect/ExecBase.td"
include "autopar/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

class Exec_Op<string mnemonic, list<Trait> traits = []> : Op<Exec_Dialect, mnemonic, traits>;

def Exec_StartOp : Exec_Op<"start", [IsolatedFromAbove, SingleBlock]> {
  let summary = "Starts collectives";
  let description = [{
    The region is as in `dist.bucket`. The token's one user is an `exec.wait` in the same block and
    task, and the operands' memory stays untouched until then.

    ```mlir
    %token = exec.start(%x : tensor<4xf32>) {
    ^bb0(%a: tensor<4xf32>):
      %0 = dist.all_reduce %a <"[4] partial(dp)" -> "[4]"> : tensor<4xf32> -> tensor<4xf32>
      ap.yield %0 : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$inputs);
  let results = (outs Exec_Token:$token);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `:` type($inputs) `)` attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    auto getCollectives() { return getOps<dist::RedistributionOp>(); }
    WaitOp getWait();
    /// Whether it is one all-reduce over several adjacent buffers.
    bool isPacked();
  }];
}

def Exec_WaitOp : Exec_Op<"wait"> {
  let summary = "Waits for collectives, and gives their results";
  let description = [{
    ```mlir
    %sum = exec.wait %token : tensor<4xf32>
    ```
  }];
  let arguments = (ins Exec_Token:$token);
  let results = (outs Variadic<Ap_Tensor>:$results);
  let assemblyFormat = "$token attr-dict `:` type($results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    StartOp getStart();
  }];
}

def Exec_CopyOp : Exec_Op<"copy"> {
  let summary = "Copies a tensor that could not be computed in the place where it is needed";
  let description = [{
    ```mlir
    exec.copy %x to <state 64 bytes 16> : tensor<4xf32>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input, Exec_BufferAttr:$target);
  let assemblyFormat = "$input `to` $target attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Exec_ZeroOp : Exec_Op<"zero"> {
  let summary = "Clears a buffer that the next kernel adds into";
  let description = [{
    ```mlir
    exec.zero <scratch 0 bytes 1024>
    ```
  }];
  let arguments = (ins Exec_BufferAttr:$target);
  let assemblyFormat = "$target attr-dict";
}

def Exec_FusedAttentionOp : Exec_Op<"fused_attention", [Pure, AttrSizedOperandSegments,
    Ap_Library<["getParameters", "getWorkspaceBytes", "acceptsStrides"]>]> {
  let summary = "One call of cuDNN's attention, or of its gradient";
  let description = [{
    The tensors are those of `ap.attention`. With `saved`, which are the output, the log-sum-exp and
    the output's gradient, they are those of `ap.attention_grad`. If `causal`, query i attends to the
    keys up to i, or to the last `window` of them if that is not 0. A `bias` of -inf hides a key.
    `kept` is [batch, head, query, key], and holds 0 where dropout drops a probability and 1 elsewhere.

    The results for a row that attends to nothing are undefined, and the gradient needs a finite
    log-sum-exp for it. `--ap-expand` makes this op, inside an expansion.

    ```mlir
    %out, %lse = exec.fused_attention %q, %k, %k bias(%padding)
        {causal, keep_scale = 1.0, scale = 0.5, window = 0}
        : (tensor<2x8x4x16xbf16>, tensor<2x8x1x16xbf16>, tensor<2x8x1x16xbf16>,
           tensor<2x1x1x8xbf16>) -> (tensor<2x8x4x16xbf16>, tensor<2x4x8xf32>)
    ```
  }];
  let arguments = (ins Ap_Floats:$query, Ap_Floats:$key, Ap_Floats:$value,
                       Variadic<Ap_Floats>:$saved, Optional<Ap_Floats>:$bias,
                       Optional<Ap_Floats>:$kept, UnitAttr:$causal, Ap_IntAttr:$window,
                       Ap_DoubleAttr:$scale, Ap_DoubleAttr:$keep_scale);
  let results = (outs Variadic<Ap_Floats>:$outputs);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`saved` `(` $saved^ `)`)? (`bias` `(` $bias^ `)`)?
    (`kept` `(` $kept^ `)`)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// cuDNN needs widths, strides and offsets that are multiples of this many elements.
    static constexpr int64_t elementAlignment = 8;
  }];
}

def Exec_FusedMatmulOp : Exec_Op<"fused_matmul", [Pure, AttrSizedOperandSegments, IsolatedFromAbove,
    KernelRegion, Ap_Library<["getWork", "getWorkspaceBytes", "acceptsStrides", "getTotal"]>]> {
  let summary = "A matmul with one of cuBLASLt's epilogues";
  let description = [{
    The equation, the bias and the addend are those of `ap.dot`. The region computes GELU or its
    gradient on scalars, as the model spelt it, for a library that lacks the epilogue.

    | Epilogue | The result | The second result |
    |---|---|---|
    | `gelu` | The tanh form of GELU, of the sums and the bias | GELU's input, if it is wanted |
    | `gelu_gradient` | The sums, times GELU's derivative at `input` | |
    | `lhs_sums`, `rhs_sums` | The sums and the addend | That operand, summed as the matmul sums it |

    ```mlir
    %dw, %db = exec.fused_matmul "kn,km->nm" %dy, %x lhs_sums
        : (tensor<64x16xbf16>, tensor<64x8xbf16>) -> (tensor<16x8xbf16>, tensor<16xbf16>)
    ```
  }];
  let arguments = (ins StrAttr:$equation, Ap_Floats:$lhs, Ap_Floats:$rhs, Optional<Ap_Floats>:$bias,
                       Optional<Ap_Floats>:$input, Optional<Ap_Floats>:$addend,
                       Exec_Epilogue:$epilogue);
  let results = (outs Ap_Floats:$result, Optional<Ap_Floats>:$extra);
  let regions = (region MaxSizedRegion<1>:$region);
  let assemblyFormat = [{
    $equation $lhs `,` $rhs $epilogue (`bias` `(` $bias^ `)`)? (`input` `(` $input^ `)`)?
    (`addend` `(` $addend^ `)`)? attr-dict `:` functional-type(operands, results) ($region^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::autopar::Matrices getMatrices();
  }];
}

def Exec_AddRowsOp : Exec_Op<"add_rows", [Pure, Ap_Library<["getTotal"]>]> {
  let summary = "An embedding's gradient, by sorting";
  let description = [{
    Adds each row to the row of the result that its index names, if that is from 0 to below `limit`.
    The result starts as the addend, or as zeros.

    ```mlir
    %table = exec.add_rows %rows[%ids] {limit = 50} : (tensor<64x16xbf16>, tensor<64xi64>) -> tensor<50x16xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$rows, Ap_Indices:$indices, Optional<Ap_Floats>:$addend,
                       Ap_IntAttr:$limit);
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = [{
    $rows `[` $indices `]` (`addend` `(` $addend^ `)`)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Exec_JoinOp : Exec_Op<"join", [Pure]> {
  let summary = "The elements of its operands, one operand after another";
  let description = [{
    `--ap-allocate` puts the operands where they lie in the result, so it takes no instruction.

    ```mlir
    %all = exec.join %a, %b : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<2x1x32xf32>
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$pieces);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$pieces attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Exec_BatchOp : Exec_Op<"batch", [Pure, IsolatedFromAbove, SingleBlock, KernelRegion]> {
  let summary = "Independent kernels that share a launch";
  let description = [{
    The region holds fusions of its arguments, and yields all their results in order.

    ```mlir
    %y:2 = exec.batch(%a, %b) : (tensor<8xf32>, tensor<3xf32>) -> (tensor<8xf32>, tensor<3xf32>) {
    ^bb0(%first: tensor<8xf32>, %second: tensor<3xf32>):
      %0 = ap.fusion(%first) rows 0 stages [0] : (tensor<8xf32>) -> tensor<8xf32> { ... }
      %1 = ap.fusion(%second) rows 0 stages [0] : (tensor<3xf32>) -> tensor<3xf32> { ... }
      ap.yield %0, %1 : tensor<8xf32>, tensor<3xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$inputs);
  let results = (outs Variadic<Ap_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The result of a member that one of the batch's results stands for.
    ::mlir::OpResult getInner(::mlir::OpResult result);
    /// The operand or result of the batch that a member's stands for.
    ::mlir::Value getOuter(::mlir::Value inner);
  }];
}

def Exec_ExpansionOp : Exec_Op<"expansion", [IsolatedFromAbove, NoTerminator, SingleBlock,
                                             NoRegionArguments, Symbol, SymbolTable]> {
  let summary = "A library op as kernels and simpler library ops";
  let description = [{
    It holds one entry, and a global for the memory of each of the op's operands and results. Its
    scratch arena is the workspace. Equal ops of a program share it.

    ```mlir
    exec.expansion @attention {
      ap.global buffer @tensor0 : tensor<2x8x3x4xf32>
      ap.entry @attention {}
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
}

#endif // AUTOPAR_DIALECT_EXEC_TD
