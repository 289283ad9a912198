#include "Graph.h"

namespace autopar::paddle {

namespace {
struct ElementType {
  int code;
  StringRef name, shortName;
  Type type;
};
} // namespace

static std::array<ElementType, 10> listElementTypes(MLIRContext *context) {
  Builder builder(context);
  return {{{0, "bool", "bool", builder.getI1Type()},
           {1, "int16", "i16", builder.getI16Type()},
           {2, "int32", "i32", builder.getI32Type()},
           {3, "int64", "i64", builder.getI64Type()},
           {4, "float16", "f16", builder.getF16Type()},
           {5, "float32", "f32", builder.getF32Type()},
           {6, "float64", "f64", builder.getF64Type()},
           {20, "uint8", "ui8", builder.getIntegerType(8, /*isSigned=*/false)},
           {21, "int8", "i8", builder.getI8Type()},
           {22, "bfloat16", "bf16", builder.getBF16Type()}}};
}

Type getElementType(MLIRContext *context, StringRef name) {
  for (const ElementType &element : listElementTypes(context))
    if (element.name == name || element.shortName == name)
      return element.type;
  refuse("the element type " + cite(name) + " is not supported");
}

Type getElementType(MLIRContext *context, int64_t code) {
  for (const ElementType &element : listElementTypes(context))
    if (element.code == code)
      return element.type;
  refuse("the element type " + Twine(code) + " is not supported");
}

int getElementCode(Type element) {
  auto types = listElementTypes(element.getContext());
  return std::ranges::find(types, element, &ElementType::type)->code;
}

int64_t toInteger(Number value) {
  require(value >= -0x1p63L && value < 0x1p63L, "a number is out of the range of integers");
  return static_cast<int64_t>(value);
}

Weight &Graph::addWeight(const std::string &name, RankedTensorType type, Variable variable) {
  require(!name.empty() && isUtf8(name) && !llvm::is_contained(name, '\0'),
          cite(name) + " is not a name in UTF-8, which a weight needs");
  auto [weight, isNew] = weights.try_emplace(name, Weight{type, variable});
  require(isNew, "two weights are named " + cite(name));
  return weight->second;
}

void Graph::keepForward(size_t end, Variable loss) {
  bodies.front().ops.resize(end);
  outputs = {{"loss", loss}};
  warnings.insert("the program's own gradient and optimizer ops are left out: autopar derives the "
                  "gradients of its loss, and the strategy gives the optimizer");
}

void prepare(Graph &graph) {
  const std::vector<Op> &main = graph.bodies.front().ops;
  if (graph.outputs.empty() && !main.empty() && !main.back().results.empty() &&
      !main.back().results.front().empty())
    graph.outputs = {{"output", main.back().results.front().front()}};

  DenseSet<Variable> statistics;
  for (Body &body : graph.bodies) {
    if (!bypassDropouts(body.ops))
      graph.warnings.insert(
          "the program draws random numbers outside dropout, and will do so in "
          "evaluation too; to evaluate without them, save the model after eval()");
    for (const Op &op : body.ops)
      if (StringRef(op.name).ends_with("batch_norm") || op.name == "spectral_norm")
        for (const auto &[name, argument] : op.arguments)
          if (llvm::is_contained({"mean", "variance", "u", "v"}, name))
            statistics.insert_range(argument.variables);
  }
  for (auto &[name, weight] : graph.weights) {
    // A file shows a buffer only by the name that Paddle gives a plain tensor.
    bool isPlain = name.starts_with("eager_tmp_") || name.starts_with("generated_tensor_");
    if (statistics.contains(weight.variable) || !weight.type.getElementType().isFloat() ||
        (isPlain && (graph.isLegacy || weight.kind != ap::GlobalKind::Parameter)))
      weight.kind = ap::GlobalKind::Buffer;
  }
}

} // namespace autopar::paddle
