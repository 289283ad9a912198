#ifndef AUTOPAR_DIALECT_BASE_TD
#define AUTOPAR_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Ap_Dialect : Dialect {
  let name = "ap";
  let cppNamespace = "::autopar::ap";
  let summary = "A training program on tensors";
  let description = [{
    A program is a module of `ap.global`s, `ap.entry`s and at most one `ap.optimizer`.
    Tensors have static shapes and value semantics,
    and their elements are `f16`, `bf16`, `f32`, `f64`, `i8`, `i16`, `i32`, `i64`, `ui8`,
    `ui16`, `ui32`, `ui64` or `i1`. Broadcasts and conversions are explicit.

    A *primitive* op has a sharding rule, a gradient and a lowering. A *composite* op is shorthand
    for primitives, into which `--ap-decompose` turns it.

    A location of the form `loc("module.path"("model.py":41:0))` gives an op's module and its source
    line. The first pass copies the module into `ap.origin`, and from then on locations serve
    messages only.

    An op of a serial program may carry what the model itself asks for:

    | Attribute | Meaning |
    |---|---|
    | `ap.keep_f32` | `amp` leaves the op in f32. So it does an `ap.convert` from f32 to f32 |
    | `ap.recompute = 3` | The ops with this number are one checkpointed region: the backward pass computes again what stays inside it |

    The module may have `ap.sensitive_to = ["attention_mask"]`: the model would compute something
    else with that input, even if it were all ones. The report repeats the list.
  }];
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let extraClassDeclaration = [{
  private:
    void addBytecodeVersion();
  }];
}

class Ap_Op<string mnemonic, list<Trait> traits = []> : Op<Ap_Dialect, mnemonic, traits>;

class Ap_TensorOf<string elements, string summary> : Type<
    CPred<"::autopar::isTensorOf($_self, ::autopar::Elements::" # elements # ")">,
    "static tensor of " # summary, "::mlir::RankedTensorType">;

def Ap_Tensor : Ap_TensorOf<"Any", "f16, bf16, f32, f64, i1, i8 to i64, or ui8 to ui64">;
def Ap_Numbers : Ap_TensorOf<"Number", "numbers">;
def Ap_Floats : Ap_TensorOf<"Float", "floating-point numbers">;
def Ap_Bits : Ap_TensorOf<"Bits", "integers or booleans">;
def Ap_Booleans : Ap_TensorOf<"Boolean", "booleans">;
def Ap_Indices : Ap_TensorOf<"Index", "i64">;
def Ap_Flag : Type<0DTensorOf<[I1]>.predicate, "tensor<i1>", "::mlir::RankedTensorType">,
              BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getI1Type())">;

// A signed 64-bit attribute whose getter returns a signed value.
def Ap_IntAttr : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer attribute"> {
  let convertFromStorage = "$_self.getInt()";
}
def Ap_DoubleAttr : FloatAttrBase<F64, "64-bit float attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

class Ap_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::autopar::ap";
}

def Ap_GlobalKind : Ap_Enum<"GlobalKind", "what a global is for", [
  I32EnumAttrCase<"Input", 0, "input">,
  I32EnumAttrCase<"Argument", 1, "argument">,
  I32EnumAttrCase<"Parameter", 2, "parameter">,
  I32EnumAttrCase<"Frozen", 3, "frozen">,
  I32EnumAttrCase<"Buffer", 4, "buffer">,
  I32EnumAttrCase<"Constant", 5, "constant">,
  I32EnumAttrCase<"Optimizer", 6, "optimizer">,
  I32EnumAttrCase<"Counter", 7, "counter">]>;

def Ap_OptimizerPart : Ap_Enum<"OptimizerPart", "what an optimizer works on", [
  I32EnumAttrCase<"Weight", 0, "weight">, I32EnumAttrCase<"Gradient", 1, "gradient">,
  I32EnumAttrCase<"State", 2, "state">, I32EnumAttrCase<"Setting", 3, "setting">]>;

def Ap_Predicate : Ap_Enum<"Predicate", "a comparison", [
  I32EnumAttrCase<"Eq", 0, "eq">, I32EnumAttrCase<"Ne", 1, "ne">,
  I32EnumAttrCase<"Lt", 2, "lt">, I32EnumAttrCase<"Le", 3, "le">,
  I32EnumAttrCase<"Gt", 4, "gt">, I32EnumAttrCase<"Ge", 5, "ge">]>;

def Ap_Combiner : Ap_Enum<"Combiner", "how a reduction combines elements", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">]>;

def Ap_ConvolutionPart : Ap_Enum<"ConvolutionPart", "one of a convolution's three tensors", [
  I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Weight", 1, "weight">,
  I32EnumAttrCase<"Output", 2, "output">]>;

def Ap_LossReduction : Ap_Enum<"LossReduction", "how the samples' losses are combined", [
  I32EnumAttrCase<"Mean", 0, "mean">, I32EnumAttrCase<"Sum", 1, "sum">,
  I32EnumAttrCase<"None", 2, "none">]>;

class Ap_Keyword<string name, string summary, list<I32EnumAttrCase> cases>
    : Ap_Enum<name, summary, cases> {
  let genSpecializedAttr = 0;
}

def Ap_Phase : Ap_Keyword<"Phase", "a part of a training step", [
  I32EnumAttrCase<"Forward", 0, "forward">, I32EnumAttrCase<"Backward", 1, "backward">,
  I32EnumAttrCase<"Update", 2, "update">]>;

// The numbers are those of the executable's Tensor.Slot.
def Ap_Slot : Ap_Keyword<"Slot", "what a weight's training state holds", [
  I32EnumAttrCase<"Master", 1, "master">, I32EnumAttrCase<"BeforeMerge", 2, "before_merge">,
  I32EnumAttrCase<"GradientSum", 3, "gradient_sum">, I32EnumAttrCase<"Velocity", 4, "velocity">,
  I32EnumAttrCase<"Held", 5, "held">, I32EnumAttrCase<"Momentum", 6, "momentum">,
  I32EnumAttrCase<"ExpAvg", 7, "exp_avg">, I32EnumAttrCase<"ExpAvgSq", 8, "exp_avg_sq">,
  I32EnumAttrCase<"Step", 9, "step">, I32EnumAttrCase<"Rounded", 10, "rounded">,
  I32EnumAttrCase<"Named", 11, "named">]>;

def Ap_OriginAttr : AttrDef<Ap_Dialect, "Origin"> {
  let mnemonic = "origin";
  let summary = "The part of the model and of the step that an op belongs to";
  let description = [{
    Once the module has an `ap.origin`, every global, entry and op of an entry must have one. A new
    op takes that of the op that it serves. Two ops that differ only in it are merged.

    | Field | Holds |
    |---|---|
    | the keyword | `forward`, `backward` or `update` |
    | `module` | The path of the innermost module |
    | `block` | The repeated block around it, such as a transformer layer |
    | `chunk` | The pipeline chunk, from `--ap-stages` on |
    | `checkpoint` | The region that the model itself checkpoints |

    ```mlir
    #ap.origin<backward, module = "h.0.attn", block = "h.0", chunk = 1>
    ```
  }];
  let parameters = (ins EnumParameter<Ap_Phase>:$phase,
                        OptionalParameter<"::mlir::StringAttr">:$module,
                        OptionalParameter<"::mlir::StringAttr">:$block,
                        OptionalParameter<"std::optional<int>">:$chunk,
                        OptionalParameter<"std::optional<int64_t>">:$checkpoint);
  let assemblyFormat = "`<` $phase (`,` struct($module, $block, $chunk, $checkpoint)^)? `>`";
}

def Ap_StateAttr : AttrDef<Ap_Dialect, "State"> {
  let mnemonic = "state";
  let summary = "What a global that training adds holds, and for which weight or buffer";
  let description = [{
    ```mlir
    ap.global optimizer @w.exp_avg : tensor<4xf32> {ap.state = #ap.state<exp_avg of @w>}
    ```
  }];
  let parameters = (ins EnumParameter<Ap_Slot>:$slot, "::mlir::FlatSymbolRefAttr":$owner);
  let assemblyFormat = "`<` $slot `of` $owner `>`";
}

#endif // AUTOPAR_DIALECT_BASE_TD
