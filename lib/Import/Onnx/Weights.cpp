#include "Weights.h"

#include "Import/Entry.h"
#include "autopar/Support/Text.h"

namespace autopar::onnx {

using ap::GlobalKind;

/// A larger constant is kept with the weights, and not in the program's text.
constexpr int64_t mostEmbedded = 1 << 22;

template <typename Work>
static auto forTensor(StringRef name, Work work) {
  try {
    return work();
  } catch (const Error &error) {
    refuse("the tensor " + cite(name) + ": " + error.what());
  }
}

Weights::Weights(File &file, const ImportOptions &options, SymbolTable &symbols, Budget &budget)
    : file(file), options(options), symbols(symbols), budget(budget),
      context(symbols.getOp()->getContext()), notes(file.getModel()),
      end(ap::findEntry(symbols.getOp(), ap::trainEntry)) {
  notes.restoreWeights(file, context, budget);
  for (const NodeProto &node : file.getModel().graph().node()) {
    StringRef op = node.op_type();
    if (op == "QuantizeLinear" && node.input_size() > 1)
      quantized.insert(node.input(1));
    else if (op == "DequantizeLinear" || op.starts_with("QLinear") || op.ends_with("Integer"))
      quantized.insert_range(node.input());
  }
  for (const TensorProto &tensor : file.getModel().graph().initializer())
    if (Origin origin = notes.getOrigin(tensor.name());
        origin != Origin::Derived && origin != Origin::Constant)
      if (std::optional<GlobalKind> kind =
              forTensor(tensor.name(), [&] { return classify(tensor); }))
        declare(tensor, *kind, tensor.name());
}

bool Weights::isRequested(const TensorProto &tensor) {
  bool matches = false;
  for (const std::string &pattern : *options.trainable) {
    if (matchesPattern(pattern, tensor.name())) {
      matchedPatterns.insert(pattern);
      matches = true;
    }
  }
  return matches;
}

std::optional<GlobalKind> Weights::classify(const TensorProto &tensor) {
  RankedTensorType type = getType(context, tensor);
  bool isNarrow = NarrowType::find(tensor.data_type()) != nullptr;
  bool isFloat = type.getElementType().isFloat() && !isNarrow;
  Origin origin = notes.getOrigin(tensor.name());
  if (type.getNumElements() == 0)
    return std::nullopt;
  if (origin == Origin::Buffer)
    return GlobalKind::Buffer;
  if (isFloat && options.trainable && isRequested(tensor))
    return GlobalKind::Parameter;
  if ((isNarrow || quantized.contains(tensor.name())) && type.getRank() > 0)
    return GlobalKind::Frozen;
  if (origin == Origin::Parameter || (origin != Origin::Constant && isFloat && type.getRank() > 0))
    return isFloat && !options.trainable ? GlobalKind::Parameter : GlobalKind::Frozen;
  return std::nullopt;
}

bool Weights::areFromPyTorch() const { return file.getModel().producer_name() == "pytorch"; }

ap::GlobalOp Weights::declare(const TensorProto &tensor, GlobalKind kind, StringRef name) {
  return forTensor(name, [&] {
    require(!name.empty() && isUtf8(name) && !name.contains('\0'),
            "a weight needs a name in UTF-8");
    RankedTensorType type = getType(context, tensor);
    Stored own{file.getBytes(tensor, type)};
    own.isDerived = notes.getOrigin(name) == Origin::Derived ||
                    (areFromPyTorch() && name.starts_with("onnx::"));
    // Branches and functions may use one name for different tensors.
    std::string unique = name.str();
    while (!names.insert(unique).second)
      unique = (name + "_" + Twine(++renamed)).str();
    OpBuilder builder(context);
    auto global = ap::GlobalOp::create(builder, builder.getUnknownLoc(), kind, unique, type);
    symbols.insert(global, end->getIterator());
    if (global.getSymName() != unique)
      global.setNamesAttr(builder.getStrArrayAttr({unique}));
    stored[global] = own;
    return globals[&tensor] = global;
  });
}

Tensor Weights::readInitializer(TensorBuilder &builder, const TensorProto &tensor) {
  if (!globals.contains(&tensor))
    if (std::optional<GlobalKind> kind = forTensor(tensor.name(), [&] { return classify(tensor); }))
      declare(tensor, *kind, tensor.name());
  Tensor x = readConstant(builder, tensor, tensor.name());
  // A tied parameter is stored under one of its names, and a module that reads it knows another.
  StringRef role = StringRef(tensor.name()).rsplit('.').second;
  if (std::string own = (getModulePath(Site(builder.getLoc())) + "." + role).str();
      notes.getOrigin(own) == Origin::Parameter)
    addAlias(x, own);
  return x;
}

Tensor Weights::readConstant(TensorBuilder &builder, const TensorProto &tensor, StringRef name) {
  if (ap::GlobalOp global = globals.lookup(&tensor))
    return ap::read(builder, global);
  RankedTensorType type = forTensor(name, [&] { return getType(context, tensor); });
  if (type.getNumElements() > mostEmbedded)
    return ap::read(builder, declare(tensor, GlobalKind::Constant, name));
  StringRef bytes = forTensor(name, [&] { return file.getBytes(tensor, type); });
  budget.spendBytes(std::ssize(bytes));
  return buildConstant(builder, Array::fromBytes(type, bytes));
}

ap::GlobalOp Weights::findGlobal(const Tensor &x) const {
  ap::GlobalOp global = ap::getAccessedGlobal(symbols, Value(x).getDefiningOp());
  return stored.contains(global) ? global : nullptr;
}

void Weights::addAlias(const Tensor &x, StringRef name) {
  ap::GlobalOp global = findGlobal(x);
  StringRef role = name.rsplit('.').second;
  if (!global || role.empty() || role != global.getSymName().rsplit('.').second || !isUtf8(name) ||
      name.contains('\0') || !names.insert(name).second)
    return;
  std::vector<std::string> all = global.getUserNames();
  all.push_back(name.str());
  budget.spend(std::ssize(all));
  global.setNamesAttr(Builder(context).getStrArrayAttr(llvm::to_vector_of<StringRef>(all)));
}

std::optional<Array> Weights::fix(const Tensor &x) {
  ap::GlobalOp global = findGlobal(x);
  if (!global || sizeOf(x) > 64 || global.getKind() == GlobalKind::Buffer)
    return std::nullopt;
  stored[global].isFixed = true;
  return Array::fromBytes(x.type(), stored[global].bytes);
}

ap::GlobalOp Weights::makeBuffer(const Tensor &x) {
  ap::GlobalOp global = findGlobal(x);
  if (global)
    global.setKind(GlobalKind::Buffer);
  return global;
}

void Weights::finish(ImportedModel &model) {
  if (options.trainable) {
    for (const std::string &pattern : *options.trainable) {
      if (matchedPatterns.contains(pattern))
        continue;
      std::vector<std::string> known;
      for (const TensorProto &tensor : file.getModel().graph().initializer())
        known.push_back(tensor.name().substr(0, 200));
      refuse("the trainable pattern " + cite(pattern) + " matches no float initializer" +
             suggest(pattern, known));
    }
  }

  DenseSet<Operation *> used;
  symbols.getOp()->walk([&](ap::ReadOp op) { used.insert(ap::getAccessedGlobal(symbols, op)); });
  std::vector<std::string> derived;
  for (auto [global, own] : stored) {
    if (own.isFixed && !used.contains(global)) {
      symbols.erase(global);
      continue;
    }
    if (own.isFixed && global.getKind() == GlobalKind::Parameter)
      global.setKind(GlobalKind::Frozen);
    StringRef name = file.keep(global.getUserNames().front());
    if (own.isDerived && global.getKind() == GlobalKind::Parameter)
      derived.push_back(name.str());
    model.weights.push_back(viewWeight(name.data(), global.getType(), own.bytes));
  }

  StringRef advice = "; export it with optimize=False, or under dynamo=False with "
                     "do_constant_folding=False and training=TrainingMode.PRESERVE";
  if (!derived.empty())
    model.warnings.push_back("the exporter folded parameters into " + citeAll(derived) +
                             ", which are trained in their place, so the model will not train as "
                             "in PyTorch" +
                             advice.str());
  if (std::vector lost(notes.getLost().begin(), notes.getLost().end()); !lost.empty())
    model.warnings.push_back("the exporter removed the parameters " + citeAll(lost) +
                             ", so they will not be trained" + advice.str());
  if (notes.hasLostDetach())
    model.warnings.emplace_back(
        "the exporter removed a detach(), so gradients will flow through it; "
        "export it with optimize=False");
}

} // namespace autopar::onnx
