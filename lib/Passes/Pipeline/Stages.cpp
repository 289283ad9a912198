#include "Balance.h"
#include "EarlySums.h"
#include "Shape.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

#define GEN_PASS_DEF_STAGESPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

using Cuts = std::vector<Model::Cut>;

std::string listCuts(const Cuts &cuts) {
  if (cuts.empty())
    return "it has no second matmul with weights of its own";
  constexpr size_t mostShown = 40;
  std::string text = "a stage can start at ";
  for (auto [number, cut] : llvm::enumerate(cuts))
    if (number + 1 < mostShown || number + 1 == cuts.size())
      text += (number == 0 ? "" : ", ") + quote(cut.name);
    else if (number + 1 == mostShown)
      text += ", ...";
  return text;
}

Cuts chooseCuts(const Model &model, const PipelineShape &shape, const Mesh &mesh) {
  int chunks = shape.getNumChunks();
  Cuts natural = model.getNaturalCuts(chunks);
  if (std::ssize(natural) + 1 >= chunks)
    return balance(model, natural, shape, getChunkSpeeds(mesh, shape));
  std::string wanted = std::to_string(shape.stages) + " stages";
  if (shape.chunksPerStage > 1)
    wanted += " of " + std::to_string(shape.chunksPerStage) + " chunks each";
  throw Error("pipeline: " + wanted + " are more than the model can be cut into, which is " +
              std::to_string(natural.size() + 1) + ": " + listCuts(natural) +
              ". Use fewer, or name smaller modules in 'pipeline.cuts'");
}

Cuts readCuts(const Model &model, const proto::Pipeline &options) {
  Cuts cuts;
  for (const std::string &name : options.cuts()) {
    std::optional<size_t> position = model.find(name);
    if (!position) {
      Cuts choices = model.getNaturalCuts(options.cuts_size() + 1);
      throw Error("pipeline.cuts: " + quote(name) +
                  " names no module or weight that works on activations: " + listCuts(choices) +
                  suggest(name, llvm::map_to_vector(model.getNaturalCuts(INT_MAX),
                                                    std::mem_fn(&Model::Cut::name))));
    }
    if (*position == 0)
      throw Error("pipeline.cuts: the model starts with " + quote(name) +
                  ", so the first stage would be empty: " +
                  listCuts(model.getNaturalCuts(options.cuts_size() + 1)));
    cuts.push_back({name, *position});
  }
  std::ranges::stable_sort(cuts, {}, &Model::Cut::position);
  if (auto same = std::ranges::adjacent_find(cuts, {}, &Model::Cut::position); same != cuts.end())
    throw Error(
        "pipeline.cuts: " + quote(same->name) + " and " + quote(std::next(same)->name) +
        " start at the same place: " + listCuts(model.getNaturalCuts(options.cuts_size() + 1)));
  return cuts;
}

/// An entry that lacks a cut's module, as evaluation may, has an empty chunk there.
void mark(const Model &model, const Cuts &cuts) {
  size_t end = model.getOps().size();
  for (auto chunk = static_cast<int>(cuts.size()); chunk >= 0; --chunk) {
    size_t begin = chunk == 0 ? 0 : std::min(end, model.find(cuts[chunk - 1].name).value_or(end));
    for (Operation *op : model.getOps().slice(begin, end - begin))
      setSite(op, inChunk(op, chunk));
    end = begin;
  }
}

LogicalResult cutModel(ModuleOp module, proto::Strategy strategy) {
  PipelineShape shape = getPipelineShape(module, strategy);
  if (shape.stages == 1) {
    emitWarning(module.getLoc(), "pipeline has no effect: the mesh has one stage");
    return success();
  }
  if (failed(requirePrimitives(module)))
    return failure();
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  ap::EntryOp main = ap::findStep(module);
  if (!main || !main.getOps<ap::GradientOp>().empty() ||
      llvm::any_of(*main.getBody(), [](Operation &op) { return getChunk(&op); }))
    return emitError(module.getLoc(), "--ap-stages takes a forward program that is not yet cut");

  SymbolTable symbols(module);
  Model model(main, symbols);
  dist::Layouts layouts(module);
  Cuts cuts = strategy.pipeline().cuts().empty() ? chooseCuts(model, shape, layouts.getMesh())
                                                 : readCuts(model, strategy.pipeline());
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    Model own = entry == main ? model : Model(entry, symbols);
    mark(own, cuts);
    sumEarly(own, BatchSums(entry, symbols, layouts));
  }

  strategy.mutable_pipeline()->clear_cuts();
  for (const Model::Cut &cut : cuts)
    strategy.mutable_pipeline()->add_cuts(cut.name);
  dist::setStrategy(module, strategy);
  if (train && strategy.micro_batches() == 1)
    emitWarning(module.getLoc()) << "with one micro-batch the " << shape.stages
                                 << " stages take turns, under any schedule; set micro_batches so "
                                    "that they work at the same time";
  return success();
}

struct StagesPass : impl::StagesPassBase<StagesPass> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    return strategy.has_pipeline() ? cutModel(module, strategy) : success();
  }
};

} // namespace
} // namespace autopar
