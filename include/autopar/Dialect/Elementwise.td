#ifndef AUTOPAR_DIALECT_ELEMENTWISE_TD
#define AUTOPAR_DIALECT_ELEMENTWISE_TD

include "autopar/Dialect/Interfaces.td"

// `linear` lists, as C++ initialisers, the sets of operands in which the op is linear.
class Ap_ElementwiseOp<string mnemonic, string text, int cost, string linear, list<Trait> traits,
                       Trait shardable = Ap_Shardable>
    : Ap_Op<mnemonic, traits # [Pure, shardable, Ap_Differentiable,
                                DeclareOpInterfaceMethods<FusibleOp, ["getCost"]>,
                                DeclareOpInterfaceMethods<ElementwiseOp>]> {
  let summary = text;
  let extraClassDefinition = [{
    ::autopar::ShardingRule $cppClass::getShardingRule() {
      return ::autopar::getElementwiseRule(*this, {}] # linear # [{});
    }
    ::autopar::NodeId $cppClass::lower(::autopar::BodyBuilder &body,
                                       const ::autopar::Position &at) {
      return lowerElementwise(*this, body, at);
    }
    int $cppClass::getCost() { return }] # cost # [{; }
  }];
}

class Ap_UnaryOp<string mnemonic, string text, Type type, int cost = 1, string linear = "",
                 Trait shardable = Ap_Shardable>
    : Ap_ElementwiseOp<mnemonic, text, cost, linear, [SameOperandsAndResultType], shardable> {
  let description = "```mlir\n%y = ap." # mnemonic # " %x : tensor<8x"
                    # !if(!eq(type, Ap_Bits), "i1", "f32") # ">\n```";
  let arguments = (ins type:$input);
  let results = (outs type:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

class Ap_BinaryOp<string mnemonic, string text, Type type, int cost = 1, string linear = "">
    : Ap_ElementwiseOp<mnemonic, text, cost, linear, [SameOperandsAndResultType]> {
  let description = "```mlir\n%z = ap." # mnemonic # " %x, %y : tensor<8x"
                    # !if(!eq(type, Ap_Bits), "i1", "f32") # ">\n```";
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

def Ap_NegOp : Ap_UnaryOp<"neg", "Negation", Ap_Numbers, 1, "{0}">;
def Ap_AbsOp : Ap_UnaryOp<"abs", "Absolute value", Ap_Numbers>;
def Ap_SignOp : Ap_UnaryOp<"sign", "-1, 0 or 1; 0 for NaN", Ap_Numbers, 3>;
def Ap_ExpOp : Ap_UnaryOp<"exp", "e to the power of x", Ap_Floats, 16>;
def Ap_Expm1Op : Ap_UnaryOp<"expm1", "exp(x) - 1, accurate near 0", Ap_Floats, 48>;
def Ap_LogOp : Ap_UnaryOp<"log", "Natural logarithm", Ap_Floats, 24>;
def Ap_Log1pOp : Ap_UnaryOp<"log1p", "log(1 + x), accurate near 0", Ap_Floats, 32>;
def Ap_SqrtOp : Ap_UnaryOp<"sqrt", "Square root", Ap_Floats, 8>;
def Ap_RsqrtOp : Ap_UnaryOp<"rsqrt", "1 / sqrt(x)", Ap_Floats, 12>;
def Ap_TanhOp : Ap_UnaryOp<"tanh", "Hyperbolic tangent", Ap_Floats, 16> {
  let description = [{
    If it is `approximate`, a GPU uses its own instruction, whose relative error is 2^-11.

    ```mlir
    %y = ap.tanh %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$input, UnitAttr:$approximate);
}
def Ap_LogisticOp : Ap_UnaryOp<"logistic", "1 / (1 + exp(-x))", Ap_Floats, 20>;
def Ap_ErfOp : Ap_UnaryOp<"erf", "The error function", Ap_Floats, 28>;
def Ap_SinOp : Ap_UnaryOp<"sin", "Sine", Ap_Floats, 48>;
def Ap_CosOp : Ap_UnaryOp<"cos", "Cosine", Ap_Floats, 48>;
def Ap_FloorOp : Ap_UnaryOp<"floor", "Rounds down", Ap_Floats>;
def Ap_CeilOp : Ap_UnaryOp<"ceil", "Rounds up", Ap_Floats>;
def Ap_RoundOp : Ap_UnaryOp<"round", "Rounds to the nearest integer, halves to even", Ap_Floats>;
def Ap_NotOp : Ap_UnaryOp<"not", "Logical or bitwise not", Ap_Bits>;
def Ap_StopGradientOp : Ap_UnaryOp<"stop_gradient", "The identity, through which no gradient flows",
                                   Ap_Tensor, 0, "{0}", Ap_Localized>;

let hasFolder = 1 in {
def Ap_AddOp : Ap_BinaryOp<"add", "Sum", Ap_Numbers, 1, "{0, 1}">;
def Ap_SubOp : Ap_BinaryOp<"sub", "Difference", Ap_Numbers, 1, "{0, 1}">;
def Ap_MulOp : Ap_BinaryOp<"mul", "Product", Ap_Numbers, 1, "{0}, {1}">;
def Ap_DivOp : Ap_BinaryOp<"div", "Quotient; of integers, rounded towards 0, and 0 if y is 0",
                           Ap_Numbers, 4, "{0}">;
def Ap_AndOp : Ap_BinaryOp<"and", "Logical or bitwise and", Ap_Bits>;
def Ap_OrOp : Ap_BinaryOp<"or", "Logical or bitwise or", Ap_Bits>;
}
def Ap_XorOp : Ap_BinaryOp<"xor", "Logical or bitwise exclusive or", Ap_Bits>;
def Ap_RemOp : Ap_BinaryOp<"rem", "Remainder with the sign of x; of integers, 0 if y is 0",
                           Ap_Numbers, 64>;
def Ap_MaxOp : Ap_BinaryOp<"max", "The larger, or NaN; a tie shares the gradient", Ap_Numbers>;
def Ap_MinOp : Ap_BinaryOp<"min", "The smaller, or NaN; a tie shares the gradient", Ap_Numbers>;
def Ap_PowOp : Ap_BinaryOp<"pow", "x to the power of y", Ap_Floats, 200> {
  let hasCanonicalizeMethod = 1;
}

def Ap_StraightThroughOp : Ap_ElementwiseOp<"straight_through",
    "The first operand, whose gradient goes to the second", 0, "", [SameOperandsAndResultType],
    Ap_Localized> {
  let description = [{
    It gives a formula a gradient that is not its derivative. Unlike
    `value + (surrogate - stop_gradient(surrogate))`, it is `value` even if `surrogate` is infinite.

    ```mlir
    %y = ap.straight_through %rounded, %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Floats:$value, Ap_Floats:$surrogate);
  let results = (outs Ap_Floats:$result);
  let assemblyFormat = "$value `,` $surrogate attr-dict `:` type($result)";
}

class Ap_BooleansLike<string from, string to> : TypesMatchWith<
    to # " has the shape of " # from, from, to, "::autopar::getBooleansLike($_self)">;

def Ap_CompareOp : Ap_ElementwiseOp<"compare", "Comparison; with NaN only `ne` holds", 1, "",
                                    [SameTypeOperands, Ap_BooleansLike<"lhs", "result">]> {
  let description = [{
    The predicate is `eq`, `ne`, `lt`, `le`, `gt` or `ge`.

    ```mlir
    %less = ap.compare lt %x, %y : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Predicate:$predicate, Ap_Tensor:$lhs, Ap_Tensor:$rhs);
  let results = (outs Ap_Booleans:$result);
  let assemblyFormat = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def Ap_SelectOp : Ap_ElementwiseOp<"select", "Chooses between two tensors", 1, "{1, 2}",
    [AllTypesMatch<["on_true", "on_false", "result"]>, Ap_BooleansLike<"result", "condition">]> {
  let description = [{
    ```mlir
    %z = ap.select %less, %x, %y : tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Booleans:$condition, Ap_Tensor:$on_true, Ap_Tensor:$on_false);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$condition `,` $on_true `,` $on_false attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Ap_ConvertOp : Ap_ElementwiseOp<"convert", "Changes the element type", 1,
    "isWidening() ? ShardingRule::OperandSet{0} : ShardingRule::OperandSet{}",
    [SameOperandsAndResultShape]> {
  let description = [{
    Floating-point numbers round to nearest, or towards 0 and saturating if the result is an
    integer. A number is true unless it is 0.

    ```mlir
    %y = ap.convert %x : tensor<8xf32> -> tensor<8xbf16>
    ```
  }];
  let arguments = (ins Ap_Tensor:$input);
  let results = (outs Ap_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
  let extraClassDeclaration = [{
    /// From one floating-point type to a wider one, which is exact.
    bool isWidening() {
      return elementOf(getInput()).isFloat() && elementOf(getResult()).isFloat() &&
             getByteWidth(elementOf(getResult())) > getByteWidth(elementOf(getInput()));
    }
  }];
}

def Ap_PhiloxOp : Ap_ElementwiseOp<"philox", "Random bits, as a uniform f32 in [0, 1)", 120, "",
                                   [SameTypeOperands, SameOperandsAndResultShape]> {
  let description = [{
    The top 24 bits of word `index % 4` of Philox-4x32-10. The counter is `index / 4` in two words,
    and the low words of `step` and `id`. The key is `seed`, with its high word XORed with that of
    `id`. It depends on nothing else, so every mesh draws the same numbers.

    ```mlir
    %u = ap.philox %index, %step {id = 3, seed = 0} : tensor<8xi64> -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Ap_Indices:$index, Ap_Indices:$step, Ap_IntAttr:$seed, Ap_IntAttr:$id);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = "$index `,` $step attr-dict `:` type($index) `->` type($result)";
  let extraClassDeclaration = [{
    /// As `emit`, for a GPU's thread, which pays for each lane.
    ::mlir::Value emitForThread(::autopar::Arithmetic &b, ::mlir::ValueRange x);
  }];
}

#endif // AUTOPAR_DIALECT_ELEMENTWISE_TD
