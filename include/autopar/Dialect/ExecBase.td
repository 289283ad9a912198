#ifndef AUTOPAR_DIALECT_EXECBASE_TD
#define AUTOPAR_DIALECT_EXECBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::autopar::exec";
  let summary = "When a rank's ops run, and where their tensors lie";
  let description = [{
    A fused program gets its waits from `--ap-overlap` and its buffers from `--ap-allocate`. It then
    has the executable's instructions in their order. The dialect puts these attributes on other ops:

    | Attribute | On | Holds |
    |---|---|---|
    | `exec.buffers` | a global, a read, or an op that computes | a `#exec.buffer` for it, or for each result |
    | `exec.frames` | a chunk's `dist.repeat` | the offset of each of its frames, for each micro-batch in turn |
    | `exec.fallback` | an attention op | the `exec.expansion` that computes it without cuDNN |
    | `exec.fused` | an attention op | the `exec.expansion` that computes it with cuDNN |
    | `exec.reason` | an attention op | why it has no such expansion |
    | `exec.scratch_bytes` | an entry | the size of its scratch arena |
    | `exec.activation_bytes` | an entry | the most that its forward pass holds for its backward pass |
    | `exec.usage` | an entry | at each time, the scratch bytes of the forward pass, the backward pass, the update and copies of weights |

    A view and a loop's values lie in the buffer of their source. Constants lie in the
    executable.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let dependentDialects = ["::autopar::dist::DistDialect"];
}

// The numbers are those of the executable's Buffer.Space.
def Exec_Space : I32EnumAttr<"Space", "one of a rank's arenas", [
    I32EnumAttrCase<"Scratch", 0, "scratch">, I32EnumAttrCase<"State", 1, "state">,
    I32EnumAttrCase<"Workspace", 4, "workspace">]> {
  let cppNamespace = "::autopar::exec";
  let genSpecializedAttr = 0;
}

// The numbers are those of the executable's Epilogue.Kind.
def Exec_Epilogue : I32EnumAttr<"Epilogue", "what a matmul also computes", [
    I32EnumAttrCase<"Gelu", 0, "gelu">, I32EnumAttrCase<"GeluGradient", 1, "gelu_gradient">,
    I32EnumAttrCase<"LhsSums", 2, "lhs_sums">, I32EnumAttrCase<"RhsSums", 3, "rhs_sums">]> {
  let cppNamespace = "::autopar::exec";
}

def Exec_BufferAttr : AttrDef<Exec_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "A range of bytes in an arena";
  let description = [{
    With a `frame`, counted from 1, the offset is relative to memory that the caller gives: a frame
    of the micro-batch in a pipeline, or a tensor of the op in an expansion.

    ```mlir
    #exec.buffer<scratch 128 bytes 64 frame 2>
    ```
  }];
  let parameters = (ins EnumParameter<Exec_Space>:$space, "int64_t":$offset, "int64_t":$bytes,
                        DefaultValuedParameter<"int", "0">:$frame);
  let assemblyFormat = "`<` $space $offset `bytes` $bytes (`frame` $frame^)? `>`";
  let genVerifyDecl = 1;
}

def Exec_Token : TypeDef<Exec_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "collectives that are under way";
}

#endif // AUTOPAR_DIALECT_EXECBASE_TD
