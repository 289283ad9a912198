#ifndef AUTOPAR_DIALECT_OPTIMIZER_TD
#define AUTOPAR_DIALECT_OPTIMIZER_TD

include "autopar/Dialect/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Ap_OptimizerOp : Ap_Op<"optimizer", [
    IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "The program's own update of its weights";
  let description = [{
    A serial program may have one. The optimizer type `program` runs it, after unscaling and
    clipping. Any other strategy leaves it out. `amp` does not apply to it.

    ```mlir
    ap.optimizer {
      %w = ap.get weight of @w : tensor<4xf32>
      %g = ap.get gradient of @w : tensor<4xf32>
      %next = ap.sub %w, %g : tensor<4xf32>
      ap.set weight of @w, %next : tensor<4xf32>
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

class Ap_OptimizerAccessOp<string mnemonic, list<Trait> traits = []> : Ap_Op<mnemonic, traits # [
    HasParent<"OptimizerOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  dag place = (ins Ap_OptimizerPart:$part, OptionalAttr<StrAttr>:$key,
                   OptionalAttr<FlatSymbolRefAttr>:$owner);
}

def Ap_GetOp : Ap_OptimizerAccessOp<"get", [Pure]> {
  let summary = "What an update starts from";
  let description = [{
    | Form | Gives |
    |---|---|
    | `weight of @w` | A weight or buffer, with what the model has written to it. A 16-bit one comes as f32, from its master if it has one |
    | `gradient of @w` | Its gradient, in the same type |
    | `state "key" of @w` | State that starts as zero, and lives where `@w` does. It is named `w.key`, and split like `@w` along the dimensions that have the same size |
    | `state "name"` | State that belongs to no weight |
    | `setting "name"` | An f64 scalar that each call passes. The default is 0, but for `"lr"` the strategy's |

    ```mlir
    %m = ap.get state "exp_avg" of @w : tensor<4xf32>
    ```
  }];
  let arguments = place;
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$part ($key^)? (`of` $owner^)? attr-dict `:` type($result)";
}

def Ap_SetOp : Ap_OptimizerAccessOp<"set"> {
  let summary = "What an update leaves in a weight or in its state";
  let description = [{
    Each is set at most once, in the type that `ap.get` gives.

    ```mlir
    ap.set state "exp_avg" of @w, %m : tensor<4xf32>
    ```
  }];
  let arguments = !con(place, (ins Ap_Tensor:$value));
  let assemblyFormat = "$part ($key^)? (`of` $owner^)? `,` $value attr-dict `:` type($value)";
}

#endif // AUTOPAR_DIALECT_OPTIMIZER_TD
