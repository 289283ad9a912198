#ifndef AUTOPAR_DIALECT_INTERFACES_TD
#define AUTOPAR_DIALECT_INTERFACES_TD

include "autopar/Dialect/Base.td"

class Ap_Interface<string name> : OpInterface<name> { let cppNamespace = "::autopar"; }

def ShardableOp : Ap_Interface<"ShardableOp"> {
  let description = "An op that can run on shards.";
  let methods = [
    InterfaceMethod<"The layouts in which the op computes without communication.",
      "::autopar::ShardingRule", "getShardingRule">,
    InterfaceMethod<"Builds the op on a rank's shards and returns its local results.",
      "::autopar::Tensors", "localize", (ins "::autopar::Localizer &":$local), [{}],
      [{ return local.clone(); }]>,
    InterfaceMethod<"The multiplications and additions of its products, as if nothing were masked.",
      "double", "getFlops", (ins), [{}], [{ return 0; }]>];
}

def DifferentiableOp : Ap_Interface<"DifferentiableOp"> {
  let description = "An op with a gradient.";
  let methods = [
    InterfaceMethod<"The gradient of each operand; null or absent where there is none.",
      "::autopar::Tensors", "buildGradient", (ins "const ::autopar::Backward &":$at)>];
}

def CompositeOp : Ap_Interface<"CompositeOp"> {
  let description = "Shorthand for primitive ops.";
  let methods = [
    InterfaceMethod<"Builds the result, if the op has one, from primitives.",
      "::autopar::Tensor", "decompose", (ins "::autopar::Decomposer &":$in)>];
}

def FusibleOp : Ap_Interface<"FusibleOp"> {
  let description = "An op of which any element can be computed alone, inside a consumer's loop.";
  let methods = [
    InterfaceMethod<"Adds the element at a position to a kernel's body.",
      "::autopar::NodeId", "lower",
      (ins "::autopar::BodyBuilder &":$body, "const ::autopar::Position &":$at)>,
    InterfaceMethod<"Roughly the vector instructions that it takes.", "int", "getCost", (ins),
      [{}], [{ return 0; }]>];
}

def ElementwiseOp : Ap_Interface<"ElementwiseOp"> {
  let description = "An op whose operands and result have one shape, and line up.";
  let methods = [
    InterfaceMethod<"Builds the op on scalars or vectors, from the arith and math dialects.",
      "::mlir::Value", "emit",
      (ins "::autopar::Arithmetic &":$b, "::mlir::ValueRange":$x)>];
}

def LoopOp : Ap_Interface<"LoopOp"> {
  let description = "An op that loops over its first operand and combines elements.";
  let methods = [
    InterfaceMethod<"The operand's dimensions whose iterations depend on each other.",
      "::llvm::SmallVector<int64_t>", "getSequentialDims">,
    InterfaceMethod<"What one iteration contributes, and to which element of the result.",
      "::autopar::Store", "lowerIteration",
      (ins "::autopar::BodyBuilder &":$body, "const ::autopar::Position &":$at)>];
}

// Each element of the result is one of the operand's, at an affine position.
def View : NativeOpTrait<"View"> { let cppNamespace = "::autopar"; }

defvar Ap_Shardable = DeclareOpInterfaceMethods<ShardableOp>;
// For an op that depends on the global position of its shard.
defvar Ap_Localized = DeclareOpInterfaceMethods<ShardableOp, ["localize"]>;
// For an op that multiplies matrices.
defvar Ap_Heavy = DeclareOpInterfaceMethods<ShardableOp, ["getFlops"]>;
defvar Ap_Differentiable = DeclareOpInterfaceMethods<DifferentiableOp>;
defvar Ap_Fusible = DeclareOpInterfaceMethods<FusibleOp>;
defvar Ap_Loop = DeclareOpInterfaceMethods<LoopOp>;

#endif // AUTOPAR_DIALECT_INTERFACES_TD
