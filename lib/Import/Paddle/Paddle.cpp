#include "autopar/Import/Paddle.h"

#include "Annotations.h"
#include "Entry.h"
#include "Import/Signature.h"
#include "Saved.h"
#include "WeightFiles.h"
#include "autopar/Dialect/Dist.h"

namespace autopar::paddle {

/// A legacy op has no module. One that reads a weight lies in that weight's layer, and those after
/// it in that layer's parent.
static void guessModules(Graph &graph) {
  DenseMap<Variable, StringRef> layers;
  for (const auto &[name, weight] : graph.weights)
    if (StringRef key(weight.key.empty() ? name : weight.key); key.contains('.'))
      layers[weight.variable] = key.rsplit('.').first;
  for (Body &body : graph.bodies) {
    StringRef around, latest;
    DenseSet<StringRef> seen;
    for (Op &op : body.ops) {
      op.module = around;
      for (const Argument &argument : llvm::make_second_range(op.arguments))
        for (Variable variable : argument.variables)
          if (StringRef layer = layers.lookup(variable); !layer.empty()) {
            // A tied weight is read again far from its layer.
            bool isTied = seen.contains(layer) && latest != layer;
            op.module = isTied ? "" : layer;
            around = isTied || !layer.contains('.') ? "" : layer.rsplit('.').first;
            seen.insert(layer);
            if (!isTied)
              latest = layer;
          }
    }
  }
}

static void examineOps(Program &program) {
  auto isOff = [](const Op &op, StringRef name) {
    auto found = op.arguments.find(name);
    return found != op.arguments.end() && llvm::is_contained(found->second.numbers, 0);
  };
  for (const Port &output : program.graph.outputs)
    program.used.insert(output.variable);
  for (const Body &body : program.graph.bodies) {
    for (const Op &op : body.ops) {
      for (const Argument &argument : llvm::make_second_range(op.arguments))
        program.used.insert_range(argument.variables);
      bool isNorm = op.name.ends_with("batch_norm");
      program.keepsModes |= (isNorm || op.name == "dropout") && isOff(op, "is_test");
      program.wasTraining |= isOff(op, "use_global_stats") && isOff(op, "trainable_statistics");
    }
  }
}

static Inputs declareGlobals(Program &program, const ImportOptions &options) {
  InputDeclarer declarer(options, program.symbols);
  for (const Port &input : program.graph.inputs)
    declarer.declare(input.name, [&] {
      DeclaredType type{input.element};
      for (int64_t size : input.shape)
        type.dims.push_back({size});
      return type;
    });
  Inputs inputs = declarer.finish();
  for (const Port &input : program.graph.inputs)
    program.globals[input.variable] = inputs[input.name];

  OpBuilder builder(program.symbols.getOp()->getContext());
  for (const auto &[name, weight] : program.graph.weights) {
    if (weight.type.getNumElements() == 0)
      continue;
    auto global =
        ap::GlobalOp::create(builder, builder.getUnknownLoc(), weight.kind, name, weight.type);
    program.symbols.insert(global);
    if (global.getSymName() != name)
      global.setNamesAttr(builder.getStrArrayAttr({name}));
    if (weight.placement)
      placeGlobal(global, *weight.placement);
    program.globals[weight.variable] = global;
    program.weights[global] = &weight;
  }
  return inputs;
}

static void warnOfLostHooks(Graph &graph) {
  for (const auto &[name, weight] : graph.weights)
    if (weight.kind == ap::GlobalKind::Parameter && StringRef(name).starts_with("eager_tmp"))
      graph.warnings.insert(
          cite(name) +
          " trains, but is no parameter of a layer; Paddle saves the result of a hook such as "
          "weight_norm in the place of the hook and its parameters");
}

/// A saved program has lost the names of its outputs, and has a dictionary's in the order of their
/// keys. So among several scalars only a gradient tells the loss.
static void chooseLoss(ArrayRef<std::string> names, const Tensors &outputs, Entry &entry,
                       ImportOptions &options) {
  std::vector<std::string> candidates;
  for (auto [name, x] : llvm::zip_equal(names, outputs))
    if (x.rank() == 0 && x.element().isFloat() && entry.isTrained(x))
      candidates.push_back(name);
  if (!options.loss.empty() || !options.lossOutput.empty() || llvm::is_contained(names, "loss"))
    return;
  require(candidates.size() < 2,
          "each of the outputs " + citeAll(candidates) +
              " could be the loss; name it with --loss-output, or in Python with loss_output. "
              "Those of a dictionary are in the order of their sorted keys");
  if (!candidates.empty())
    options.lossOutput = candidates.front();
}

static std::string buildProgram(Saved &saved, ImportOptions options) {
  checkLossOptions(options);
  Graph &graph = saved.graph;
  prepare(graph);
  warnOfLostHooks(graph);
  if (graph.isLegacy)
    guessModules(graph);
  MLIRContext *context = &saved.context;
  context->loadDialect<ap::ApDialect, dist::DistDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
  if (std::string mesh = findMesh(graph); !mesh.empty())
    module.get()->setAttr(dist::meshName, StringAttr::get(context, mesh));
  SymbolTable symbols(*module);
  Program program{graph, symbols};
  examineOps(program);
  Inputs inputs = declareGlobals(program, options);

  std::vector<std::string> names;
  for (const Port &output : graph.outputs)
    names.push_back(output.name);
  auto fileBytes = std::ssize(saved.findFile(saved.getProgramSuffix())->getBuffer());
  Budget budget(fileBytes);
  auto build = [&](StringRef label, bool isTraining) {
    ap::EntryOp op = ap::addEntry(*module, label);
    Entry entry{{TensorBuilder::atBlockEnd(op, op.getBody()), budget, graph.warnings, isTraining},
                program};
    Tensors outputs = lowerGraph(entry);
    if (llvm::none_of(outputs, [&](const Tensor &x) { return entry.isTrained(x); }) &&
        !entry.trained.empty() && isTraining)
      graph.warnings.insert("no gradient reaches a parameter from the outputs; a model that is "
                            "saved under paddle.no_grad() cannot train");
    chooseLoss(names, outputs, entry, options);
    buildOutputs(names, outputs, options, symbols, inputs);
    entry.finish();
    return entry.needsEvaluation;
  };
  if (build(ap::trainEntry, options.isTraining) && options.isTraining)
    build(ap::evaluateEntry, /*isTraining=*/false);
  return printVerified(*module);
}

static ImportedModel importModel(const std::string &path, const ImportOptions &options) {
  require(!options.trainable, "a Paddle program says itself which weights train, so it takes no "
                              "patterns of trainable weights");
  auto saved = std::make_shared<Saved>(path);
  ImportedModel model{.storage = saved};
  try {
    // Only `weights()` needs the values, so a fault in this file must not stop the import.
    if (!saved->hasRecords && !saved->readBeside(".pdparams", readStateDict))
      model.whyNoWeights = "there is neither " + cite(saved->prefix + ".pdiparams") + " nor " +
                           cite(saved->prefix + ".pdparams") + " to read the weights from";
  } catch (const Error &error) {
    model.whyNoWeights = error.what();
    for (Weight &weight : llvm::make_second_range(saved->graph.weights))
      weight.bytes = {};
  }
  try {
    model.program = buildProgram(*saved, options);
  } catch (const Error &error) {
    refuse(saved->prefix + saved->getProgramSuffix() + ": " + error.what());
  }
  for (const auto &[name, weight] : saved->graph.weights)
    if (!weight.bytes.empty())
      model.weights.push_back(viewWeight(name.c_str(), weight.type, weight.bytes));
  model.warnings = {saved->graph.warnings.begin(), saved->graph.warnings.end()};
  model.sources = saved->getPaths();
  return model;
}

} // namespace autopar::paddle

autopar::ImportedModel autopar::importPaddle(const std::string &path,
                                             const ImportOptions &options) {
  return paddle::importModel(path, options);
}
