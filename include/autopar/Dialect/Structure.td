#ifndef AUTOPAR_DIALECT_STRUCTURE_TD
#define AUTOPAR_DIALECT_STRUCTURE_TD

include "autopar/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Ap_GlobalOp : Ap_Op<"global", [Symbol]> {
  let summary = "A named tensor that outlives an entry";
  let description = [{
    | Kind | Comes from | In the state dictionary |
    |---|---|---|
    | `input` | the batch | no |
    | `argument` | the call, else `default_value`; an f64 scalar | no |
    | `parameter` | the weights; trained | yes |
    | `frozen` | the weights; not trained | yes |
    | `buffer` | the weights; the model may write it | yes |
    | `constant` | the weights | no |
    | `optimizer`, `counter` | starts as zero | no |

    Users know it by its symbol, or by `names` if present: a tied parameter has several.
    `--ap-optimizer` marks the parameters that it updates as `trained`.

    A parameter with `has_gradient` gets a gradient of zeros if no path leads from it to the loss,
    so weight decay and momentum still apply to it. Without the mark, it is then left as it is.

    ```mlir
    ap.global input @x : tensor<8x4xf32>
    ap.global parameter @embed.weight : tensor<97x4xf32> {names = ["embed.weight", "head.weight"]}
    ```
  }];
  let arguments = (ins Ap_GlobalKind:$kind, SymbolNameAttr:$sym_name, TypeAttrOf<Ap_Tensor>:$type,
                       OptionalAttr<StrArrayAttr>:$names,
                       OptionalAttr<Ap_DoubleAttr>:$default_value, UnitAttr:$trained,
                       UnitAttr:$has_gradient);
  let builders = [OpBuilder<(ins "GlobalKind":$kind, "::llvm::StringRef":$name,
                                 "::mlir::RankedTensorType":$type), [{
    build($_builder, $_state, kind, name, type, nullptr, nullptr, false, false);
  }]>];
  let useCustomPropertiesEncoding = 1;
  let assemblyFormat = "$kind $sym_name `:` $type attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The names that users know it by; never empty.
    ::std::vector<::std::string> getUserNames();
    /// Whether it stays resident between steps.
    bool isState() { return getKind() != GlobalKind::Input && getKind() != GlobalKind::Argument; }
    /// State that the model, rather than the passes' counting, depends on.
    bool isModelState() { return isState() && getKind() != GlobalKind::Counter; }
    /// Null unless training has added it for a weight or buffer.
    StateAttr getState() { return (*this)->getAttrOfType<StateAttr>(stateName); }
    bool isWeight() { return getKind() == GlobalKind::Parameter || getKind() == GlobalKind::Frozen; }
  }];
}

def Ap_EntryOp : Ap_Op<"entry", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "What one call computes";
  let description = [{
    A serial program has `@train`, `@evaluate` or both. Without `@evaluate`, evaluation is `@train`
    with no dropout and no writes. The optimizer minimises the scalar output `"loss"` of `@train`.

    ```mlir
    ap.entry @train {
      %x = ap.read @x : tensor<8xf32>
      %loss = ap.reduce sum %x dims [0] : tensor<8xf32> -> tensor<f32>
      ap.output "loss", %loss : tensor<f32>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$label);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$label attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

class Ap_AccessOp<string mnemonic, list<Trait> traits = []> : Ap_Op<mnemonic, traits # [
    ParentOneOf<["EntryOp", "OptimizerOp"]>, Ap_Shardable,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]>;

def Ap_ReadOp : Ap_AccessOp<"read", [Pure]> {
  let summary = "The value that a global had when the entry began";
  let description = [{
    ```mlir
    %w = ap.read @w : tensor<4x2xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$global attr-dict `:` type($result)";
}

def Ap_WriteOp : Ap_AccessOp<"write"> {
  let summary = "The value that a global has once the entry ends";
  let description = [{
    An entry writes a global at most once, and only one that is state.

    ```mlir
    ap.write @running_mean, %new : tensor<4xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, Ap_Tensor:$value);
  let assemblyFormat = "$global `,` $value attr-dict `:` type($value)";
}

def Ap_GradientOp : Ap_AccessOp<"gradient"> {
  let summary = "The gradient of the loss with respect to a parameter";
  let description = [{
    `--ap-backward` makes it and `--ap-optimizer` consumes it. With `is_direction`, the value
    already includes momentum and weight decay.

    ```mlir
    ap.gradient @w, %dw : tensor<4x2xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, Ap_Floats:$value, UnitAttr:$is_direction);
  let assemblyFormat = "$global `,` $value attr-dict `:` type($value)";
}

def Ap_OutputOp : Ap_Op<"output", [HasParent<"EntryOp">, Ap_Shardable]> {
  let summary = "Returns a tensor to the caller, unsharded and by name";
  let description = [{
    ```mlir
    ap.output "loss", %loss : tensor<f32>
    ```
  }];
  let arguments = (ins StrAttr:$label, Ap_Tensor:$value);
  let assemblyFormat = "$label `,` $value attr-dict `:` type($value)";
}

def Ap_ThenOp : Ap_Op<"then", [HasParent<"EntryOp">, Ap_Shardable]> {
  let summary = "Runs a later entry in the same call, if a condition holds";
  let description = [{
    That entry starts once this one has ended, and sees its writes. At most one condition of an
    entry may hold. `share` is how often this one does in the long run, for the report.

    ```mlir
    ap.then @update if %is_last {share = 0.25}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$label, Ap_Flag:$condition, Ap_DoubleAttr:$share);
  let assemblyFormat = "$label `if` $condition attr-dict";
  let hasVerifier = 1;
}

def Ap_FusionOp : Ap_Op<"fusion", [Pure, IsolatedFromAbove, SingleBlock, KernelRegion]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    `--ap-fuse` makes it. The kernel loops over the first `rows` dimensions, which all results
    share, and for each row runs its stages in order. `stages` gives the stage of each result;
    the results of a stage loop over the same shape. On a GPU, the last stage may instead reduce
    over the rows, as for the gradient of a norm's weight.

    ```mlir
    %y = ap.fusion(%x) rows 0 stages [0] : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%a: tensor<8xf32>):
      %0 = ap.exp %a : tensor<8xf32>
      %1 = ap.neg %0 : tensor<8xf32>
      ap.yield %1 : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$inputs, Ap_IntAttr:$rows, DenseI64ArrayAttr:$stages);
  let results = (outs Variadic<Ap_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $inputs `)` `rows` $rows `stages` $stages attr-dict `:` functional-type($inputs, $outputs)
    $region
  }];
  let hasRegionVerifier = 1;
}

def Ap_YieldOp : Ap_Op<"yield", [Pure, Terminator]> {
  let summary = "The results of a region";
  let description = [{
    ```mlir
    ap.yield %attended, %kept : tensor<i1>, tensor<i1>
    ```
  }];
  let arguments = (ins Variadic<Ap_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 1;
}

#endif // AUTOPAR_DIALECT_STRUCTURE_TD
