#include "Signature.h"

#include "llvm/ADT/StringSet.h"

namespace autopar::importer {

static void checkName(StringRef name) {
  require(!name.empty() && isUtf8(name) && !name.contains('\0'),
          cite(name) + " is not a name in UTF-8, which inputs and outputs need");
}

static ap::GlobalOp addInput(SymbolTable &symbols, StringRef name, RankedTensorType type) {
  Builder builder(type.getContext());
  ap::GlobalOp global = ap::addGlobal(symbols, symbols.getOp(), ap::GlobalKind::Input, name, type);
  if (global.getSymName() != name)
    global.setNamesAttr(builder.getStrArrayAttr({name}));
  return global;
}

Dims InputDeclarer::declare(StringRef name, function_ref<DeclaredType()> getType, bool mayBeEmpty) {
  constexpr size_t mostInputs = 4096;
  checkName(name);
  require(name != "labels" || options.loss.empty() || options.loss == "none",
          "a loss adds the input 'labels', which the model already has");
  try {
    require(!inputs.contains(name), "it is declared twice");
    require(inputs.size() < mostInputs, "a model has at most " + Twine(mostInputs) + " inputs");
    DeclaredType type = getType();
    Dims shape;
    for (auto [size, symbol] : type.dims) {
      if (size < 0) {
        std::string key = symbol.empty() ? (name + ":" + Twine(shape.size())).str() : symbol.str();
        auto bound = options.dims.find(key);
        size = bound == options.dims.end() ? 1 : bound->second;
        symbolic.insert(key);
        if (bound == options.dims.end())
          unbound.insert(key);
      }
      require(size > 0 || (size == 0 && mayBeEmpty), "axis " + Twine(shape.size()) +
                                                         " has the size " + Twine(size) +
                                                         ", but sizes must be positive");
      shape.push_back(size);
      checkShape(shape);
    }
    if (!llvm::is_contained(shape, 0))
      inputs[name] = addInput(symbols, name, RankedTensorType::get(shape, type.element));
    return shape;
  } catch (const Error &error) {
    refuse("the input " + cite(name) + ": " + error.what());
  }
}

Inputs InputDeclarer::finish() {
  for (const auto &[name, size] : options.dims)
    if (!symbolic.contains(name))
      refuse("no input has a symbolic dimension " + cite(name) + "; the model has " +
             (symbolic.empty() ? "none" : citeAll(std::vector(symbolic.begin(), symbolic.end()))));
  if (!unbound.empty()) {
    std::string first = cite(*unbound.begin());
    refuse("shapes are static, so these dimensions need a size: " +
           citeAll(std::vector(unbound.begin(), unbound.end())) + "; give each as --dim " +
           StringRef(first).drop_front().drop_back() + "=8, or in Python as dims={" + first +
           ": 8}");
  }
  return std::move(inputs);
}

void checkLossOptions(const ImportOptions &options) {
  require(llvm::is_contained({"", "none", "cross_entropy", "mse"}, StringRef(options.loss)),
          "the loss " + cite(options.loss) + " is not cross_entropy, mse or none");
  require(options.loss != "none" || options.lossOutput.empty(),
          "an output is named for the loss, but the loss is none");
}

static Tensor attachLoss(const Tensor &x, StringRef name, StringRef kind, SymbolTable &symbols,
                         Inputs &inputs) {
  require(x.element().isFloat() && x.rank() > 0,
          "a loss needs floating-point predictions, but the output " + cite(name) + " is a " +
              show(x.type()) + "; a scalar is a loss already");
  TensorBuilder &builder = x.getBuilder();
  bool isClasses = kind == "cross_entropy";
  RankedTensorType type =
      isClasses ? RankedTensorType::get(x.shape().drop_back(), builder.getI64Type()) : x.type();
  ap::GlobalOp &global = inputs["labels"];
  if (!global)
    global = addInput(symbols, "labels", type);
  Tensor labels = ap::read(builder, global);
  if (isClasses)
    return x.make<ap::CrossEntropyOp>(x.type().clone(ArrayRef<int64_t>()), ap::LossReduction::Mean,
                                      x, labels);
  Tensor error = x.widened() - labels.widened();
  return mean(error * error, dimRange(0, x.rank())).to(x.element());
}

void buildOutputs(ArrayRef<std::string> names, const Tensors &outputs, const ImportOptions &options,
                  SymbolTable &symbols, Inputs &inputs) {
  require(!outputs.empty(), "the model has no outputs");
  llvm::StringSet<> seen;
  for (StringRef name : names) {
    checkName(name);
    require(seen.insert(name).second, "two outputs are named " + cite(name));
  }
  auto findOutput = [&](StringRef name) -> size_t {
    return llvm::find(names, name) - names.begin();
  };
  auto canBeLoss = [](const Tensor &x) { return x.element().isFloat() && sizeOf(x) == 1; };

  size_t chosen = options.loss.empty() ? findOutput("loss") : 0;
  if (!options.lossOutput.empty()) {
    chosen = findOutput(options.lossOutput);
    require(chosen < names.size(),
            "the model has no output " + cite(options.lossOutput) + ", only " + citeAll(names));
  } else if (options.loss.empty() && chosen == names.size()) {
    chosen =
        llvm::find_if(outputs, [&](const Tensor &x) { return canBeLoss(x) && x.rank() == 0; }) -
        outputs.begin();
  }

  TensorBuilder &builder = outputs.front().getBuilder();
  builder.setLoc(builder.getUnknownLoc());
  if (options.loss == "none" || chosen == names.size()) {
    for (auto [name, output] : llvm::zip_equal(names, outputs))
      ap::OutputOp::create(builder, name, output);
    return;
  }
  Tensor loss = outputs[chosen];
  if (!options.loss.empty()) {
    loss = attachLoss(loss, names[chosen], options.loss, symbols, inputs);
  }
  require(canBeLoss(loss), "the output " + cite(names[chosen]) + " is a " + show(loss.type()) +
                               ", but a loss is one floating-point number");
  ap::OutputOp::create(builder, "loss", loss.reshape({}));
}

} // namespace autopar::importer
