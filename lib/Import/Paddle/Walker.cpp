#include "Node.h"

namespace autopar::paddle {

const Lowerings &getLowerings() {
  static const Lowerings lowerings = [] {
    // The walker itself runs these.
    Lowerings table = {{"if", {"cond"}},
                       {"while", {"cond values*"}},
                       {"conditional_block", {}},
                       {"yield", {"values*"}}};
    for (auto *add : {addActivations, addArithmetic, addAttention, addConvolutions, addCreation,
                      addIndexing, addLists, addLosses, addMatmuls, addNorms, addPools, addRandom,
                      addRanges, addRecurrence, addReductions, addResize, addShapes})
      add(table);
    return table;
  }();
  return lowerings;
}

namespace {

StringRef explainUnsupported(StringRef op) {
  if (llvm::is_contained({"nonzero", "where_index", "masked_select", "unique", "unique_consecutive",
                          "multiclass_nms3", "nms"},
                         op))
    return "the shape of its result depends on the data, but shapes are static; use a mask";
  if (op.starts_with("c_") || op.starts_with("mp_") || op.starts_with("all_") ||
      llvm::is_contained({"reduce_scatter", "send_v2", "recv_v2"}, op))
    return "it belongs to one rank's share of a model; save the serial model instead";
  if (op == "pylayer" || op == "py_func")
    return "it calls Python; save the model without PyLayer and recompute";
  return "this op is not supported";
}

class Walker {
public:
  explicit Walker(Entry &entry) : entry(entry), checker(entry) {}

  /// Returns what the body yields.
  std::vector<Item> runBody(size_t number) {
    for (const Op &op : entry.program.graph.bodies[number].ops) {
      entry.budget.spend(1 + std::ssize(op.results));
      for (const auto &[name, argument] : op.arguments)
        entry.budget.spendBytes(16 * std::ssize(argument.numbers) + std::ssize(name) +
                                32 * std::ssize(argument.variables));
      if (op.name == "yield")
        return getValues(op);
      try {
        entry.builder.setLoc(getLocation(op));
        if (!runOp(op))
          fail(op);
      } catch (const Error &error) {
        if (entry.budget.isSpent())
          throw;
        record(op, error.what());
        fail(op);
      }
    }
    return {};
  }

  Failures failures;

private:
  Location getLocation(const Op &op) {
    TensorBuilder &builder = entry.builder;
    entry.budget.spendBytes(std::ssize(op.file) + std::ssize(op.module));
    Location line = builder.getUnknownLoc();
    if (!op.file.empty())
      line = FileLineColLoc::get(builder.getContext(), op.file, op.line, 0);
    return op.module.empty() ? line : NameLoc::get(builder.getStringAttr(op.module), line);
  }

  void record(const Op &op, const std::string &reason) {
    std::string place = describe(Site(getLocation(op))), name = cite(op.savedName);
    std::string line =
        name.substr(1, name.size() - 2) + (place.empty() ? "" : ", at " + place) + ": " + reason;
    entry.budget.spend(std::ssize(line) / 8);
    failures.add(op.savedName, std::move(line));
  }

  /// The ops of a legacy branch or loop assign the variables around them.
  void fail(const Op &op) {
    ++countFailed;
    entry.budget.spend(1 + std::ssize(op.results));
    for (const Variables &result : op.results)
      for (Variable variable : result)
        entry.items[variable] = {.hasFailed = true};
    for (size_t body : op.bodies)
      for (const Op &inner : entry.program.graph.bodies[body].ops) {
        if (!getLowerings().contains(inner.name) && reported.insert(&inner).second)
          record(inner, explainUnsupported(inner.name).str());
        fail(inner);
      }
  }

  std::vector<Item> getValues(const Op &op) {
    std::vector<Item> values;
    if (auto found = op.arguments.find("values"); found != op.arguments.end())
      for (Variable variable : found->second.variables)
        values.push_back(entry.get(variable));
    return values;
  }

  void assign(ArrayRef<Variable> variables, ArrayRef<Item> values) {
    require(variables.size() == values.size(), "its body does not fit its operands or results");
    for (auto [variable, value] : llvm::zip_equal(variables, values))
      entry.set(variable, value);
  }

  /// Returns false if an operand has failed.
  bool runOp(const Op &op) {
    auto lowering = getLowerings().find(op.name);
    if (lowering == getLowerings().end() && !reported.insert(&op).second)
      return false;
    require(lowering != getLowerings().end(), explainUnsupported(op.name));
    for (const Argument &argument : llvm::make_second_range(op.arguments))
      for (Variable variable : argument.variables)
        if (auto found = entry.items.find(variable);
            found != entry.items.end() && found->second.hasFailed)
          return false;

    Node node(op, entry);
    if (!lowering->second.lower)
      return runControl(node);
    Operation *last = checker.getLastOp();
    Tensor first = lowering->second.lower(node);
    if (op.bypass) {
      entry.needsEvaluation = true;
      if (Item plain = entry.get(*op.bypass); !entry.isTraining && plain.tensors.size() == 1)
        first = plain.tensors[0];
    }
    checker.checkAfter(last);
    node.finish(first);
    return true;
  }

  bool runControl(Node &node) {
    const Op &op = node.op;
    require(op.bodies.size() == (op.name == "if" ? 2 : 1), "its body is missing");
    int64_t failedBefore = countFailed;
    std::vector<Item> values = getValues(op);
    if (op.name == "while")
      runLoop(node, values);
    else if (bool holds = node.flag("cond"); holds || op.name == "if")
      values = runBody(op.bodies[holds ? 0 : 1]);
    if (countFailed > failedBefore)
      return false;
    Variables results;
    for (const Variables &result : op.results)
      llvm::append_range(results, result);
    assign(results, values);
    for (auto [variable, stops] : llvm::zip(results, op.stopsGradient))
      if (Tensors &own = entry.items[variable].tensors; stops && own.size() == 1)
        own[0] = entry.stopGradient(own[0]);
    return true;
  }

  /// PIR's body yields the next condition and values. A legacy one assigns its variables instead.
  void runLoop(Node &node, std::vector<Item> &values) {
    size_t body = node.op.bodies[0];
    const Variables &condition = node.variables("cond");
    require(condition.size() == 1, "it needs one condition");
    Item first = entry.get(condition[0]);
    bool yields = !entry.program.graph.isLegacy;
    for (int64_t before = countFailed; countFailed == before && node.flag("cond");) {
      entry.budget.spend(4);
      assign(entry.program.graph.bodies[body].arguments, values);
      values = runBody(body);
      entry.builder.setLoc(getLocation(node.op));
      if (!yields)
        continue;
      require(!values.empty(), "its body yields no condition");
      entry.items[condition[0]] = values.front();
      values.erase(values.begin());
    }
    if (yields)
      entry.items[condition[0]] = first;
  }

  Entry &entry;
  OpChecker checker;
  DenseSet<const Op *> reported;
  int64_t countFailed = 0;
};

} // namespace

Tensors lowerGraph(Entry &entry) {
  Walker walker(entry);
  try {
    walker.runBody(0);
  } catch (const Error &) {
    walker.failures.report("ops");
    throw;
  }
  walker.failures.report("ops");
  Tensors tensors;
  for (const Port &output : entry.program.graph.outputs) {
    Item item = entry.get(output.variable);
    require(item.tensors.size() == 1, "the output " + cite(output.name) + " is not a tensor");
    tensors.push_back(item.tensors[0]);
  }
  return tensors;
}

} // namespace autopar::paddle
