#ifndef AUTOPAR_DIALECT_EXEC_TD
#define AUTOPAR_DIALECT_EXEC_TD

include "autopar/Dialect/Base.td"
include "autopar/Dialect/ExecBase.td"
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

def Exec_ExpansionOp : Exec_Op<"expansion", [IsolatedFromAbove, NoTerminator, SingleBlock,
                                             NoRegionArguments, Symbol, SymbolTable]> {
  let summary = "A library op as kernels and matmuls";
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
