#include "Program.h"

#include "autopar/Dialect/Sweep.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace autopar {
namespace {

Combiner getCombiner(const Layout &layout) {
  if (layout.reduction == Reduction::Sum)
    return Combiner::Sum;
  return layout.reduction == Reduction::Max ? Combiner::Max : Combiner::Min;
}

/// An op on an empty shard computes nothing: its results are empty, or reductions of nothing.
std::optional<Tensors> localizeEmpty(const Localizer &local) {
  auto results = llvm::seq(local.op->getNumResults());
  bool hasNoWork =
      llvm::any_of(local.operands, [](Value operand) { return sizeOf(operand) == 0; }) ||
      llvm::any_of(results,
                   [&](unsigned n) { return local.getResultType(n).getNumElements() == 0; });
  if (!hasNoWork)
    return std::nullopt;
  Tensors constants;
  for (unsigned number : results)
    constants.push_back(Tensor::splat(local.builder, local.getResultType(number),
                                      getIdentity(getCombiner(local.getResultLayout(number)))));
  return constants;
}

/// Reduces with a maximum or minimum that drops NaN. A second collective says where one was.
Tensor reduceKeepingNans(Localizer &local, bool isMax) {
  Tensor partial = local.operands[0], result = local.clone()[0];
  // The reduction is an "or" for a maximum, and an "and" for a minimum.
  Type boolean = local.builder.getI1Type();
  local.operands[0] = sizeOf(partial) == 0
                          ? Tensor::splat(local.builder, partial.type().clone(boolean), 0)
                          : partial.is(isMax ? Predicate::Ne : Predicate::Eq, partial);
  Tensor flag = local.clone()[0];
  Value(flag).setType(result.type().clone(boolean));
  if (sizeOf(result) == 0)
    return result;
  Tensor nan = result.filled(std::numeric_limits<double>::quiet_NaN());
  return isMax ? select(flag, nan, result) : select(flag, result, nan);
}

Tensors localize(Localizer &local, const Target &target) {
  auto step = dyn_cast<dist::RedistributionOp>(local.op);
  if (target.hasReductionsThatDropNans() &&
      isa<dist::AllReduceOp, dist::ReduceScatterOp>(local.op) &&
      local.operands[0].element().isFloat())
    if (Reduction reduction = local.sharding[0].reduction; reduction != Reduction::Sum)
      return {reduceKeepingNans(local, reduction == Reduction::Max)};
  if (step && dist::communicates(step.getStepKind()))
    return local.clone();
  if (std::optional<Tensors> constants = localizeEmpty(local))
    return *constants;
  if (step)
    return {dist::localizeStep(step.getStepKind(), local)};
  if (isa<dist::ReinterpretOp>(local.op))
    return {local.operands[0].reshape(local.getResultType(0).getShape())};
  return cast<ShardableOp>(local.op).localize(local);
}

Tensor accumulate(Combiner combiner, const Tensor &total, const Tensor &partial) {
  if (sizeOf(total) == 0)
    return total;
  if (combiner == Combiner::Sum)
    return total + partial;
  if (total.element().isInteger(1))
    return combiner == Combiner::Max ? total | partial : total & partial;
  return combiner == Combiner::Max ? total.make<ap::MaxOp>(Value(total), Value(partial))
                                   : total.make<ap::MinOp>(Value(total), Value(partial));
}

class ProgramBuilder {
public:
  ProgramBuilder(ModuleOp module, dist::Layouts &layouts, const Classes &classes,
                 const Classes::Class &own)
      : layouts(layouts), mesh(layouts.getMesh()), classes(classes), own(own),
        stage(mesh.getStage(static_cast<int>(own.ranks.front()))),
        builder(TensorBuilder::atBlockEnd(module, module.getBody())),
        program(dist::ProgramOp::create(builder, own.ranks)), target(dist::getTarget(program)) {
    program.getRegion().emplaceBlock();
  }

  void add(Operation *member) {
    builder.setInsertionPointToEnd(program.getBody());
    Operation *copy = builder.cloneWithoutRegions(*member);
    if (auto global = dyn_cast<ap::GlobalOp>(copy))
      return global.setType(getLocalType(global.getType().getElementType(), *layouts.get(global)));
    for (StringRef name : {dist::sweepScheduleName, dist::scheduleName})
      if (auto lists = copy->getAttrOfType<ArrayAttr>(name))
        copy->setAttr(name, builder.getArrayAttr(lists[stage]));
    auto entry = cast<ap::EntryOp>(member);
    links.clear();
    outgoing.clear();
    for (dist::ExchangeOp link : dist::getLinks(entry)) {
      links.try_emplace(link, links.size());
      outgoing[dist::getSource(link.getInput())].push_back(link);
    }

    builder.createBlock(&copy->getRegion(0));
    IRMapping values;
    for (Operation &op : *entry.getBody()) {
      if (auto loop = dyn_cast<dist::LoopOp>(op))
        addLoop(loop, values);
      else if (runsHere(&op))
        addOp(&op, own.ranks, values);
    }
  }

private:
  /// What runs for one micro-batch.
  struct Body {
    std::optional<int> chunk;
    bool isSweep = false;
    SmallVector<Operation *> ops;
  };

  RankedTensorType getLocalType(Type element, const Layout &layout) const {
    return dist::getLocalType(element, layout, mesh, static_cast<int>(own.ranks.front()));
  }

  /// A link counts where it is received.
  bool runsHere(Operation *op) const {
    if (auto bucket = dyn_cast<dist::BucketOp>(op))
      return runsHere(&bucket.getBody()->front());
    if (op->getNumResults() > 0 && layouts.getGiven(op->getResult(0))->isOnStage(stage))
      return true;
    return !links.contains(op) && op->getNumOperands() > 0 &&
           layouts.getTaken(op->getOpOperand(0))->isOnStage(stage);
  }

  void addOp(Operation *op, ArrayRef<int64_t> positions, IRMapping &values) {
    if (auto bucket = dyn_cast<dist::BucketOp>(op))
      return addBucket(bucket, positions, values);
    builder.setSite(op);
    Sharding sharding = layouts.getSharding(op).value_or(Sharding());
    Localizer local{builder, mesh, positions, op, sharding};
    if (auto link = links.find(op); link != links.end())
      return values.map(op->getResult(0),
                        dist::ReceiveOp::create(builder, local.getResultType(0), link->second,
                                                cast<dist::ExchangeOp>(op).getSharding()));
    for (auto [operand, taken] : llvm::zip(op->getOperands(), sharding))
      local.operands.push_back(
          taken.isOnStage(stage)
              ? Tensor(builder, values.lookup(dist::getSource(operand)))
              : Tensor::splat(builder, getLocalType(elementOf(operand), taken), 0));
    for (auto [result, shard] : llvm::zip_equal(op->getResults(), localize(local, target)))
      values.map(result, Value(shard));
    if (!isa<dist::BucketOp>(op->getParentOp()))
      addTaps(op, values);
  }

  void addBucket(dist::BucketOp bucket, ArrayRef<int64_t> positions, IRMapping &values) {
    SmallVector<Operation *> members = dist::getLeafOps(*bucket.getBody()), locals;
    for (Operation *member : members) {
      addOp(member, positions, values);
      locals.push_back(values.lookup(member->getResult(0)).getDefiningOp());
    }
    dist::BucketOp local = dist::formBucket(locals);
    for (auto [member, result] : llvm::zip_equal(members, local.getResults())) {
      values.map(member->getResult(0), result);
      addTaps(member, values);
    }
  }

  void addTaps(Operation *op, const IRMapping &values) {
    if (std::optional<int64_t> first = dist::getNumber(op, dist::tapsName))
      for (OpResult result : op->getResults())
        if (Value shard = values.lookup(result); sizeOf(shard) > 0)
          dist::TapOp::create(builder, *first + result.getResultNumber(), shard);
  }

  /// A pipeline's loop has a body for each chunk.
  void addLoop(dist::LoopOp loop, IRMapping &outside) {
    std::map<std::optional<int>, Body> bodies;
    auto add = [&](Block &block, std::optional<int> chunk) {
      for (Operation &op : block.without_terminator())
        if (!isa<dist::TaskOp>(op) && runsHere(&op))
          bodies.try_emplace(chunk, Body{chunk, dist::isSweep(loop)})
              .first->second.ops.push_back(&op);
    };
    add(*loop.getBody(), std::nullopt);
    for (dist::TaskOp task : loop.getOps<dist::TaskOp>())
      add(*task.getBody(), task.getTask().chunk);
    addRepeats(llvm::to_vector(llvm::make_second_range(bodies)), outside);
  }

  /// One repeat for each body and run of micro-batches. The totals pass from one run to the next.
  void addRepeats(ArrayRef<Body> bodies, IRMapping &outside) {
    SmallVector<std::pair<Operation *, Value>> results;
    for (const Body &body : bodies) {
      auto sums = llvm::filter_to_vector(body.ops,
                                         [&](Operation *op) { return layouts.isAccumulation(op); });
      SmallVector<Value> totals;
      for (Operation *sum : sums) {
        const Layout &layout = *layouts.getTaken(sum->getOpOperand(0));
        builder.setSite(sum);
        totals.push_back(Tensor::splat(
            builder, getLocalType(getAccumulatorType(elementOf(sum->getResult(0))), layout),
            getIdentity(getCombiner(layout))));
      }
      for (const Classes::Run &run : own.runs)
        totals = addRepeat(body, run, totals, outside).getResults();
      for (auto [sum, total] : llvm::zip_equal(sums, totals))
        results.emplace_back(sum, total);
    }
    for (auto [sum, total] : results) {
      builder.setSite(sum);
      Type element = elementOf(sum->getResult(0));
      outside.map(sum->getResult(0),
                  Value(sizeOf(total) == 0
                            ? Tensor::splat(builder, getTensorType(total).clone(element), 0)
                            : Tensor(builder, total).to(element)));
    }
  }

  dist::RepeatOp addRepeat(const Body &body, const Classes::Run &run, ValueRange totals,
                           const IRMapping &outside) {
    SetVector<Value> inputs;
    for (Operation *op : body.ops)
      for (Value operand : llvm::map_range(op->getOperands(), dist::getSource))
        if (outside.contains(operand))
          inputs.insert(operand);
    builder.setSite(body.ops.front());
    auto repeat = dist::RepeatOp::create(
        builder, totals.getTypes(), run.count, run.first,
        llvm::map_to_vector(inputs, [&](Value x) { return outside.lookup(x); }), totals,
        body.chunk ? builder.getI64IntegerAttr(*body.chunk) : nullptr);
    if (body.isSweep)
      dist::markSweep(repeat);
    Block *block = builder.createBlock(&repeat.getRegion());
    for (Value operand : repeat.getOperands())
      block->addArgument(operand.getType(), operand.getLoc());

    IRMapping values;
    values.map(inputs, block->getArguments());
    SmallVector<int64_t> positions = classes.getPositions(own, run);
    SmallVector<Value> next;
    int task = 0;
    SmallVector<dist::ExchangeOp> sends;
    for (Operation *op : body.ops) {
      for (; task < static_cast<int>(dist::getTask(op).value_or(Task()).kind); ++task) {
        addSends(std::exchange(sends, {}), values);
        dist::SuspendOp::create(builder);
      }
      for (Value result : op->getResults())
        llvm::append_range(sends, outgoing.lookup(dist::getSource(result)));
      if (!layouts.isAccumulation(op)) {
        addOp(op, positions, values);
        continue;
      }
      builder.setSite(op);
      Tensor total(builder, block->getArgument(inputs.size() + next.size()));
      Tensor partial(builder, values.lookup(dist::getSource(op->getOperand(0))));
      next.push_back(accumulate(getCombiner(*layouts.getTaken(op->getOpOperand(0))), total,
                                sizeOf(partial) == 0 ? total : partial.widened()));
    }
    addSends(sends, values);
    ap::YieldOp::create(builder, next);
    builder.setInsertionPointAfter(repeat);
    return repeat;
  }

  void addSends(ArrayRef<dist::ExchangeOp> sends, const IRMapping &values) {
    for (dist::ExchangeOp link : sends) {
      builder.setSite(link);
      dist::SendOp::create(builder, values.lookup(dist::getSource(link.getInput())), links.at(link),
                           link.getSharding());
    }
  }

  dist::Layouts &layouts;
  const Mesh &mesh;
  const Classes &classes;
  const Classes::Class &own;
  int stage;
  TensorBuilder builder;
  dist::ProgramOp program;
  Target target;
  /// The links of the entry that is being built, with their numbers.
  DenseMap<Operation *, int64_t> links;
  DenseMap<Value, SmallVector<dist::ExchangeOp>> outgoing;
};

} // namespace

void buildProgram(ModuleOp module, ArrayRef<Operation *> members, dist::Layouts &layouts,
                  const Classes &classes, const Classes::Class &own) {
  ProgramBuilder builder(module, layouts, classes, own);
  for (Operation *member : members)
    builder.add(member);
}

} // namespace autopar
