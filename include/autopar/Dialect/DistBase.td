#ifndef AUTOPAR_DIALECT_DISTBASE_TD
#define AUTOPAR_DIALECT_DISTBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::autopar::dist";
  let summary = "Layouts, collectives and per-rank programs";
  let description = [{
    The dialect puts these attributes on other ops:

    | Attribute | On | Holds |
    |---|---|---|
    | `dist.strategy` | the module | the strategy, as JSON or Protocol Buffers text |
    | `dist.mesh` | the module | the mesh: `"dp=2,tp=4"` |
    | `dist.axes` | a global | the axes that the strategy gives each dimension: `"_,tp"` |
    | `dist.layout` | a global | its layout: `"[768, 3 x 768:tp]"` |
    | `dist.gradient_layout`, `dist.update_layout` | a parameter | under ZeRO, the layouts in which its gradient is kept and it is updated |
    | `dist.loop` | an op | the loop over micro-batches that it belongs to: a number, or in a pipeline its task and chunk, as in `"F0"`, `"B0"` and `"W0"` |
    | `dist.schedule`, `dist.bubble` | an entry | each stage's tasks and transfers in order, and the simulated idle share |
    | `dist.bucket`, `dist.communicator` | a collective | the collectives that it starts with, and their communicator |
    | `dist.sharding` | an op | the layouts in which it takes its operands and gives its results |

    A layout lists each dimension as factors, major to minor, with the axes that split them, and
    then the axes over which the value is an unreduced `partial` sum, `partial_max` or
    `partial_min`. `tp/2` and `tp%2` are the major and minor parts of an axis. `stages(0, 3)`
    names the pipeline stages that hold the value, if not all do. In the program of another stage
    such a tensor has the shape `0`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let dependentDialects = ["::autopar::ap::ApDialect"];
}

def Dist_ShardingAttr : AttrDef<Dist_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "The layouts of an op's operands and results";
  let description = [{
    ```mlir
    #dist.sharding<"[8:dp, 4:tp]", "[4:tp, 6]" -> "[8:dp, 6] partial(tp)">
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::StringAttr">:$operands,
                        ArrayRefParameter<"::mlir::StringAttr">:$results);
  let hasCustomAssemblyFormat = 1;
}

def RedistributionOp : OpInterface<"RedistributionOp"> {
  let cppNamespace = "::autopar::dist";
  let description = "One step of a redistribution plan.";
  let methods = [
    InterfaceMethod<"What the step does.", "::autopar::StepKind", "getStepKind">,
    InterfaceMethod<"Its source and target.", "::autopar::dist::ShardingAttr", "getSharding">,
    InterfaceMethod<"Why it is needed.", "::std::optional<::llvm::StringRef>", "getReason">];
}

#endif // AUTOPAR_DIALECT_DISTBASE_TD
