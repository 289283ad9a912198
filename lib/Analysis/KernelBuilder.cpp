// A kernel starts with one loop per dimension. Building a body may ask for a loop to be split, so
// that a reshape stays affine; the kernel is then built again. At the end, loops that every access
// steps through as one are merged.

#include "autopar/Analysis/Kernel.h"

namespace autopar {
namespace {

struct StageSpec {
  ArrayRef<int64_t> shape;
  SmallVector<int64_t> sequentialDims;
  /// The tensors in memory.
  DenseMap<Value, int> arguments;
  std::function<std::vector<Store>(BodyBuilder &, const Position &)> lower;
};

class KernelBuilder {
public:
  /// The stages share their first `rows` dimensions.
  KernelBuilder(ArrayRef<StageSpec> specs, size_t rows) : specs(specs), rows(rows) {
    auto addDims = [&](ArrayRef<int64_t> shape) {
      for (int64_t size : shape)
        dims.push_back(size == 1 ? SmallVector<int64_t>() : SmallVector<int64_t>{size});
    };
    addDims(specs.front().shape.take_front(rows));
    for (const StageSpec &spec : specs)
      addDims(spec.shape.drop_front(rows));
  }

  Kernel build() {
    while (true) {
      Kernel kernel;
      std::optional<BodyBuilder::Split> split = attempt(kernel);
      if (!split)
        return kernel;
      auto [dim, position] = origins[split->loop];
      dims[dim][position] /= split->inner;
      dims[dim].insert(dims[dim].begin() + position + 1, split->inner);
    }
  }

  /// The loops of dimension `dim` of the only stage.
  std::vector<int> getLoops(size_t dim) const {
    std::vector<int> loops;
    for (auto [loop, origin] : llvm::enumerate(origins))
      if (origin.first == dim)
        loops.push_back(static_cast<int>(loop));
    return loops;
  }

private:
  /// Adds the loops of a dimension to `loops`, and returns its coordinate.
  Linear addLoops(Kernel &kernel, size_t dim, std::vector<int> &loops) {
    Linear coordinate;
    for (auto [position, size] : llvm::enumerate(dims[dim])) {
      loops.push_back(static_cast<int>(kernel.loopSizes.size()));
      kernel.loopSizes.push_back(size);
      origins.emplace_back(dim, position);
      coordinate = coordinate * size + Linear{.loops = {{loops.back(), 1}}};
    }
    return coordinate;
  }

  std::optional<BodyBuilder::Split> attempt(Kernel &kernel) {
    origins.clear();
    size_t next = 0;
    Position row;
    if (rows > 0)
      kernel.rowLoops.emplace();
    while (next < rows)
      row.coordinates.push_back(addLoops(kernel, next++, *kernel.rowLoops));

    for (const StageSpec &spec : specs) {
      Stage &stage = kernel.stages.emplace_back();
      stage.spansRows = !spec.sequentialDims.empty() && std::cmp_less(spec.sequentialDims[0], rows);
      Position at = row;
      for (size_t dim = rows; dim < spec.shape.size(); ++dim) {
        bool isSequential = llvm::is_contained(spec.sequentialDims, static_cast<int64_t>(dim));
        at.coordinates.push_back(
            addLoops(kernel, next++, isSequential ? stage.sequentialLoops : stage.parallelLoops));
      }
      BodyBuilder body(kernel.loopSizes, spec.arguments, kernel.parameters);
      stage.stores = spec.lower(body, at);
      if (body.getWantedSplit())
        return body.getWantedSplit();
      stage.nodes = body.takeNodes();
    }
    return std::nullopt;
  }

  ArrayRef<StageSpec> specs;
  size_t rows;
  /// The sizes of each dimension's loops: the rows' dimensions, then each stage's own.
  SmallVector<SmallVector<int64_t>> dims;
  /// Each loop's place in `dims`.
  SmallVector<std::pair<size_t, size_t>> origins;
};

/// Drops the nodes that no store needs, such as indices that were folded into others.
void pruneNodes(Stage &stage) {
  std::vector<NodeId> numbers(stage.nodes.size(), noNode);
  auto forEachInput = [&](auto &&visit) {
    auto visitForm = [&](Linear &form) {
      std::map<NodeId, int64_t> terms;
      for (auto [node, coefficient] : form.nodes)
        terms[visit(node)] = coefficient;
      form.nodes = std::move(terms);
    };
    for (Store &store : stage.stores) {
      store.value = visit(store.value);
      store.guard = store.guard == noNode ? noNode : visit(store.guard);
      visitForm(store.offset);
    }
    for (size_t id = numbers.size(); id-- > 0;) {
      if (numbers[id] == noNode)
        continue;
      for (NodeId &operand : stage.nodes[id].operands)
        operand = visit(operand);
      visitForm(stage.nodes[id].index);
    }
  };
  forEachInput([&](NodeId node) { return numbers[node] = node; });
  NodeId count = 0;
  for (NodeId &number : numbers)
    number = number == noNode ? noNode : count++;
  forEachInput([&](NodeId node) { return numbers[node]; });

  std::vector<Node> kept;
  for (auto [node, number] : llvm::zip_equal(stage.nodes, numbers))
    if (number != noNode)
      kept.push_back(std::move(node));
  stage.nodes = std::move(kept);
}

void mergeLoops(Kernel &kernel, std::vector<int> &loops, ArrayRef<Linear *> forms) {
  for (size_t position = loops.size(); position-- > 1;) {
    int outer = loops[position - 1], inner = loops[position];
    if (!llvm::all_of(forms, [&](const Linear *form) {
          return form->getCoefficient(outer) ==
                 (Linear{form->getCoefficient(inner)} * kernel.loopSizes[inner]).constant;
        }))
      continue;
    for (Linear *form : forms)
      form->loops.erase(outer);
    kernel.loopSizes[inner] *= std::exchange(kernel.loopSizes[outer], 1);
    loops.erase(loops.begin() + static_cast<ptrdiff_t>(position) - 1);
  }
}

Kernel finish(Kernel kernel) {
  SmallVector<Linear *> forms;
  for (Stage &stage : kernel.stages) {
    pruneNodes(stage);
    for (Node &node : stage.nodes)
      if (!node.index.loops.empty())
        forms.push_back(&node.index);
    for (Store &store : stage.stores)
      forms.push_back(&store.offset);
  }
  if (kernel.rowLoops)
    mergeLoops(kernel, *kernel.rowLoops, forms);
  for (Stage &stage : kernel.stages) {
    mergeLoops(kernel, stage.parallelLoops, forms);
    mergeLoops(kernel, stage.sequentialLoops, forms);
  }
  return kernel;
}

Store lowerResult(Value result, BodyBuilder &body, const Position &at) {
  if (auto loop = result.getDefiningOp<CombiningOp>())
    return loop.lowerIteration(body, at);
  return {.value = body.evaluate(result, at), .offset = getOffset(at.coordinates, shapeOf(result))};
}

} // namespace

Kernel buildKernel(ap::FusionOp fusion) {
  DenseMap<Value, int> inMemory;
  for (BlockArgument input : fusion.getBody()->getArguments())
    inMemory[input] = static_cast<int>(input.getArgNumber());

  SmallVector<StageSpec> specs;
  ValueRange results = fusion.getBody()->getTerminator()->getOperands();
  ArrayRef<int64_t> stages = fusion.getStages();
  for (size_t begin = 0, end = 0; begin < results.size(); begin = end) {
    end = begin + llvm::count(stages, stages[begin]);
    ValueRange own = results.slice(begin, end - begin);
    int firstOutput = static_cast<int>(fusion.getNumOperands() + begin);
    StageSpec &spec = specs.emplace_back(StageSpec{shapeOf(own.front()), {}, inMemory});
    for (auto [number, result] : llvm::enumerate(own)) {
      inMemory[result] = firstOutput + static_cast<int>(number);
      if (auto loop = result.getDefiningOp<CombiningOp>()) {
        spec.shape = shapeOf(loop->getOperand(0));
        spec.sequentialDims = loop.getSequentialDims();
      }
    }
    spec.lower = [=](BodyBuilder &body, const Position &at) {
      std::vector<Store> stores;
      for (Value result : own) {
        stores.push_back(lowerResult(result, body, at));
        stores.back().argument = firstOutput + static_cast<int>(stores.size()) - 1;
      }
      return stores;
    };
  }
  return finish(KernelBuilder(specs, fusion.getRows()).build());
}

Kernel buildRegionKernel(Region &region, int64_t length) {
  Block block;
  StageSpec spec;
  spec.shape = length;
  for (BlockArgument element : region.getArguments())
    spec.arguments[block.addArgument(getTensorType(element).clone(spec.shape), element.getLoc())] =
        static_cast<int>(element.getArgNumber());
  spec.lower = [&](BodyBuilder &body, const Position &at) {
    for (auto [element, array] : llvm::zip_equal(region.getArguments(), block.getArguments()))
      body.bind(element, body.evaluate(array, at));
    std::vector<Store> stores;
    for (Value result : region.front().getTerminator()->getOperands())
      stores.push_back({.value = body.evaluate(result, {}),
                        .offset = getOffset(at.coordinates, spec.shape),
                        .argument = static_cast<int>(block.getNumArguments() + stores.size())});
    return stores;
  };
  return finish(KernelBuilder(spec, 0).build());
}

std::optional<MaskKernel> buildMaskKernel(Region &mask, ValueRange inputs, ArrayAttr inputDims,
                                          ArrayRef<int64_t> shape) {
  Operation *yield = mask.front().getTerminator();
  if (llvm::all_of(yield->getOperands(), [](Value flag) { return getSplat(flag) == 1; }))
    return std::nullopt;

  constexpr int64_t headDim = 1, fewestTaskKeys = 128, mostTaskKeys = 512;
  bool isShared = llvm::none_of(mask.getArguments(), [&](BlockArgument element) {
    auto dims = cast<DenseI64ArrayAttr>(inputDims[element.getArgNumber()]);
    return !element.use_empty() && llvm::is_contained(dims.asArrayRef(), headDim);
  });
  // With several tasks in a long row, the runtime can leave out the keys that it knows are hidden.
  int64_t keys = shape.back(), taskKeys = keys;
  for (int64_t size = fewestTaskKeys; size <= mostTaskKeys && keys > mostTaskKeys; ++size)
    if (keys % size == 0)
      taskKeys = size;
  std::array sizes{shape[0], isShared ? 1 : shape[headDim], shape[2], keys / taskKeys, taskKeys};

  StageSpec spec;
  spec.shape = sizes;
  for (auto [number, input] : llvm::enumerate(inputs))
    spec.arguments[input] = static_cast<int>(number);
  spec.lower = [&](BodyBuilder &body, const Position &at) {
    std::vector<Linear> score(at.coordinates.begin(), at.coordinates.end() - 1);
    score.back() = score.back() * taskKeys + at.coordinates.back();
    for (auto [input, dims, argument] : llvm::zip_equal(inputs, inputDims, mask.getArguments())) {
      Position source;
      for (int64_t dim : cast<DenseI64ArrayAttr>(dims).asArrayRef())
        source.coordinates.push_back(dim < 0 ? Linear() : score[dim]);
      body.bind(argument, body.evaluate(input, source));
    }
    auto flags = [&](int bits) {
      return body.constant(getScalarAttr(IntegerType::get(mask.getContext(), 8), bits));
    };
    NodeId attended = body.evaluate(yield->getOperand(0), {});
    NodeId kept = body.evaluate(yield->getOperand(1), {});
    NodeId keptOnly = flags(3);
    NodeId value = body.zeroUnless(attended, body.select(kept, keptOnly, flags(1)));
    return std::vector<Store>{{.value = value,
                               .offset = getOffset(at.coordinates, sizes),
                               .argument = static_cast<int>(inputs.size())}};
  };
  return MaskKernel{finish(KernelBuilder(spec, sizes.size() - 1).build()), isShared, taskKeys};
}

Value getViewBase(Value value) {
  while (value.getDefiningOp() && value.getDefiningOp()->hasTrait<View>())
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value getStorage(Value value) {
  value = getViewBase(value);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return getStorage(argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber()));
  if (auto loop = value.getDefiningOp<dist::RepeatOp>())
    return getStorage(loop.getTotals()[cast<OpResult>(value).getResultNumber()]);
  return value;
}

exec::BufferAttr findBuffer(Value value) {
  auto stored = cast<OpResult>(getStorage(value));
  return exec::getBuffer(stored.getOwner(), stored.getResultNumber());
}

/// A view is a kernel that is one load, whose loops step through each dimension evenly.
std::optional<StridedView> getStridedView(Value value) {
  StridedView view{getViewBase(value)};
  StageSpec spec{shapeOf(value), {}, {{view.base, 0}}, [&](BodyBuilder &body, const Position &at) {
                   return std::vector<Store>{{.value = body.evaluate(value, at)}};
                 }};
  KernelBuilder builder(spec, 0);
  Kernel kernel = builder.build();
  const Stage &stage = kernel.stages.front();
  Linear index = stage.nodes[stage.stores.front().value].index;
  if (!index.nodes.empty())
    return std::nullopt;
  view.offset = index.constant;
  for (size_t dim = 0; dim < spec.shape.size(); ++dim) {
    std::vector<int> loops = builder.getLoops(dim);
    mergeLoops(kernel, loops, &index);
    if (loops.size() > 1)
      return std::nullopt;
    view.strides.push_back(loops.empty() ? 0 : index.getCoefficient(loops.front()));
  }
  return view;
}

} // namespace autopar
