// Branches and loops. Branches are chosen at import, and loops unrolled.

#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static void checkTrips(int64_t trips) {
  constexpr int64_t most = 1 << 16;
  require(trips <= most, "loops are unrolled, so they may run at most " + Twine(most) + " times");
}

static Tensor lowerIf(Node &node) {
  const AttributeProto &onTrue = node.get("then_branch", AttributeProto::GRAPH);
  const AttributeProto &onFalse = node.get("else_branch", AttributeProto::GRAPH);
  const GraphProto &taken = (node.scalar(0) != 0 ? onTrue : onFalse).g();
  require(taken.output_size() == node.countOutputs(),
          "a branch must have as many outputs as the node");
  for (auto [number, item] : llvm::enumerate(node.runBody(taken, {})))
    node.setOutput(static_cast<int>(number), item);
  return {};
}

namespace {
/// A loop's body. Its results are some that the loop itself reads, the state that the next trip
/// takes, and the values that are collected.
class Body {
public:
  /// The node's inputs from `first` to `end` are the first state.
  Body(Node &node, int first, int end, int ownResults)
      : node(node), graph(node.get("body", AttributeProto::GRAPH).g()), ownResults(ownResults) {
    for (int number = first; number < end; ++number)
      state.push_back(node.item(number));
    int64_t count = graph.output_size() - ownResults - std::ssize(state);
    require(count >= 0 && node.countOutputs() <= graph.output_size() - ownResults,
            "its body has too few outputs");
    collected.resize(count);
  }

  /// The body takes `before`, the state and `after`.
  Items run(Items before, const Items &after) {
    llvm::append_range(before, llvm::concat<const Item>(state, after));
    Items results = node.runBody(graph, before);
    ArrayRef<Item> rest = ArrayRef(results).drop_front(ownResults);
    for (Item &item : state)
      item = rest.consume_front();
    for (auto [all, item] : llvm::zip_equal(collected, rest)) {
      require(static_cast<bool>(item.tensor), "it can collect only tensors");
      all.push_back(item.tensor);
    }
    return results;
  }

  /// Without a trip, the collected values have no shape, and are an error where they are used.
  void setOutputs(function_ref<Item(size_t, Tensors)> join) {
    for (auto [number, item] : llvm::enumerate(state))
      node.setOutput(static_cast<int>(number), item);
    for (auto [number, all] : llvm::enumerate(collected))
      if (!all.empty())
        node.setOutput(static_cast<int>(state.size() + number), join(number, all));
  }

  size_t countCollected() const { return collected.size(); }

private:
  Node &node;
  const GraphProto &graph;
  int ownResults;
  Items state;
  SmallVector<Tensors> collected;
};
} // namespace

static Tensor lowerLoop(Node &node) {
  Body body(node, 2, node.countInputs(), /*ownResults=*/1);
  int64_t trips = node.has(0) ? node.integer(0) : INT64_MAX;
  bool hasCondition = node.has(1), goesOn = !hasCondition || node.scalar(1) != 0;
  Tensor always = buildIntegers(node.builder, {}, 1).to(node.builder.getI1Type());
  for (int64_t trip = 0; trip < trips && goesOn; ++trip) {
    checkTrips(hasCondition ? trip + 1 : trips);
    Tensor condition = body.run({{buildIntegers(node.builder, {}, trip)}, {always}}, {})[0].tensor;
    if (!hasCondition || trip + 1 == trips)
      continue;
    require(condition && sizeOf(condition) == 1, "its condition is not one value");
    goesOn = node.known(condition, "its condition").values[0] != 0;
  }
  body.setOutputs([](size_t, Tensors all) { return Item{stack(std::move(all), 0)}; });
  return {};
}

static Tensor lowerScan(Node &node) {
  int64_t count = node.getInt("num_scan_inputs");
  require(count >= 1 && count <= node.countInputs(), "num_scan_inputs does not fit its inputs");
  int first = node.countInputs() - static_cast<int>(count);
  Body body(node, 0, first, /*ownResults=*/0);
  auto getList = [&](StringRef name, size_t size) {
    Dims list = node.getInts(name, Dims(size, 0));
    require(list.size() == size, name + " needs " + Twine(size) + " numbers");
    return list;
  };
  Dims dims = getList("scan_input_axes", count), reverses = getList("scan_input_directions", count);
  Dims outputAxes = getList("scan_output_axes", body.countCollected());
  Dims prepends = getList("scan_output_directions", body.countCollected());
  Tensors inputs;
  for (int64_t &dim : dims) {
    inputs.push_back(node.any(first++));
    dim = toDim(dim, inputs.back().rank());
    require(inputs.back().shape()[dim] == inputs[0].shape()[dims[0]],
            "its inputs differ in length");
  }

  int64_t trips = inputs[0].shape()[dims[0]];
  checkTrips(trips);
  for (int64_t trip = 0; trip < trips; ++trip) {
    Items parts;
    for (auto [x, dim, reversed] : llvm::zip_equal(inputs, dims, reverses))
      parts.push_back({getPart(x, dim, reversed ? trips - 1 - trip : trip)});
    body.run({}, parts);
  }
  body.setOutputs([&](size_t number, Tensors all) {
    if (prepends[number])
      std::ranges::reverse(all);
    int64_t dim = toDim(outputAxes[number], all[0].rank() + 1);
    return Item{stack(std::move(all), dim)};
  });
  return {};
}

static Tensor lowerSequenceMap(Node &node) {
  Body body(node, 0, 0, /*ownResults=*/0);
  size_t trips = node.sequence(0).size();
  for (size_t trip = 0; trip < trips; ++trip) {
    Items parts;
    for (int number = 0; number < node.countInputs(); ++number) {
      Item item = node.item(number);
      require(!item.sequence || item.sequence->size() == trips, "its sequences differ in length");
      parts.push_back(item.sequence ? Item{(*item.sequence)[trip]} : item);
    }
    body.run({}, parts);
  }
  for (int number = 0; number < node.countOutputs(); ++number)
    node.setOutput(number, asSequence({}));
  body.setOutputs([](size_t, Tensors all) { return asSequence(std::move(all)); });
  return {};
}

void addControl(Lowerings &table) {
  table["If"] = lowerIf;
  table["Loop"] = lowerLoop;
  table["Scan"] = lowerScan;
  table["SequenceMap"] = lowerSequenceMap;
}

} // namespace autopar::onnx
