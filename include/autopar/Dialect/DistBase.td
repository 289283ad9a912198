#ifndef AUTOPAR_DIALECT_DISTBASE_TD
#define AUTOPAR_DIALECT_DISTBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::autopar::dist";
  let summary = "Layouts, collectives and per-rank programs";
  let description = [{
    The dialect puts these attributes on other ops:

    | Attribute | On | Holds |
    |---|---|---|
    | `dist.strategy` | the module | a `#dist.strategy` |
    | `dist.mesh` | the module | a `#dist.mesh` |
    | `dist.axes` | a global | the axes that the strategy gives each dimension: `"_,tp"` |
    | `dist.layout` | a global | a `#dist.layout` |
    | `dist.gradient_layout`, `dist.update_layout` | a parameter | under ZeRO, the layouts in which its gradient is kept and it is updated |
    | `dist.schedule`, `dist.bubble` | an entry | a `#dist.schedule` for each stage, and the simulated idle share |
    | `dist.chunks` | a collective | the number of chunks that `fuse` cuts it into |
    | `dist.communicator` | a collective | the number of its communicator |
    | `dist.shift` | a `dist.permute` between equal layouts | by how many positions it passes each shard on, around `sep` |
    | `dist.sharding` | an op | the layouts in which it takes its operands and gives its results |

    A serial program may give its strategy, mesh and layouts as plain strings, as in
    `dist.mesh = "dp=2"`. The first pass parses those.

    A layout lists each dimension as factors, major to minor, with the axes that split them, and
    then the axes over which the value is an unreduced `partial` sum, `partial_max` or
    `partial_min`. `tp/2` and `tp%2` are the major and minor parts of an axis. `stages(0, 3)`
    names the pipeline stages that hold the value, if not all do. In the program of another stage
    such a tensor has the shape `0`.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = "private: void addDistAttributes();";
  let dependentDialects = ["::autopar::ap::ApDialect"];
}

// An attribute that holds a C++ value, and is written in the syntax that the value has elsewhere.
class Dist_ParsedAttr<string name, string type, string text, string example>
    : AttrDef<Dist_Dialect, name> {
  let mnemonic = !tolower(name);
  let summary = text;
  let description = "```mlir\n#dist." # mnemonic # "<\"" # example # "\">\n```";
  let parameters = (ins AttrParameter<"::autopar::dist::Parsed<" # type # ">", "a string",
                                      "const ::autopar::dist::Parsed<" # type # "> &">:$parsed);
  let assemblyFormat = "`<` $parsed `>`";
  let extraClassDeclaration = [{
    using Value = }] # type # [{;
    const Value &operator*() const { return getParsed().value; }
    const Value *operator->() const { return &getParsed().value; }
    ::llvm::StringRef getText() const { return getParsed().text; }
  }];
}

def Dist_MeshAttr : Dist_ParsedAttr<"Mesh", "::autopar::Mesh", "Named axes, major first",
                                    "dp=2,tp=4">;
def Dist_LayoutAttr : Dist_ParsedAttr<"Layout", "::autopar::NamedLayout",
    "How a tensor is sharded over the module's mesh", "[768, 3 x 768:tp]">;
def Dist_StrategyAttr : Dist_ParsedAttr<"Strategy", "::autopar::proto::Strategy",
    "A strategy, as JSON or Protocol Buffers text", "mesh: 'dp=2' micro_batches: 4">;
def Dist_ScheduleAttr : Dist_ParsedAttr<"Schedule", "std::vector<::autopar::Action>",
    "A pipeline stage's tasks and transfers, in order", "F0.0 send0.0 wait0.0 recv1.0 wait1.0 B0.0">;

def Dist_TaskKind : I32EnumAttr<"TaskKeyword", "a kind of pipeline task", [
    I32EnumAttrCase<"Forward", 0, "forward">, I32EnumAttrCase<"Backward", 1, "backward">,
    I32EnumAttrCase<"Weights", 2, "weights">]> {
  let cppNamespace = "::autopar::dist";
}

def Dist_ShardingAttr : AttrDef<Dist_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "The layouts of an op's operands and results";
  let description = [{
    ```mlir
    #dist.sharding<"[8:dp, 4:tp]", "[4:tp, 6]" -> "[8:dp, 6] partial(tp)">
    ```
  }];
  let parameters = (ins ArrayRefParameter<"LayoutAttr">:$operands,
                        ArrayRefParameter<"LayoutAttr">:$results);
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
