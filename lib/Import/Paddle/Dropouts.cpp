// Dropout2D and its kin are saved as several ops, of which none says that it is for training only.

#include "Graph.h"

namespace autopar::paddle {

static bool drawsNumbers(const Op &op) {
  return op.name == "uniform" || op.name == "gaussian" || op.name == "bernoulli";
}

/// Dropout along axes is cast(scale(x)) * cast(uniform >= p).
static void findChannelDropouts(std::vector<Op> &ops, DenseSet<const Op *> &covered) {
  DenseMap<Variable, const Op *> producers;
  auto getOperand = [](const Op *op, StringRef name) -> std::optional<Variable> {
    if (op)
      if (auto found = op->arguments.find(name);
          found != op->arguments.end() && found->second.variables.size() == 1)
        return found->second.variables[0];
    return std::nullopt;
  };
  auto follow = [&](const Op *op, StringRef name, std::initializer_list<StringRef> path) {
    for (StringRef step : path) {
      std::optional<Variable> operand = getOperand(op, std::exchange(name, "x"));
      op = operand ? producers.lookup(*operand) : nullptr;
      op = op && op->name == step ? op : nullptr;
    }
    return op;
  };
  for (Op &op : ops) {
    if (const Op *draw = follow(&op, "y", {"cast", "greater_equal", "uniform"});
        draw && op.name == "multiply") {
      op.bypass = getOperand(follow(&op, "x", {"cast", "scale"}), "x");
      if (op.bypass)
        covered.insert(draw);
    }
    if (!op.results.empty() && op.results[0].size() == 1)
      producers[op.results[0][0]] = &op;
  }
}

/// The others show only by the name of their module.
static void findAlphaDropouts(std::vector<Op> &ops, DenseSet<const Op *> &covered) {
  for (size_t first = 0, end = 0; first < ops.size(); first = end) {
    while (end < ops.size() && ops[end].module == ops[first].module)
      ++end;
    StringRef module = ops[first].module,
              layer = module.substr(module.rfind('.') + 1).split('_').first;
    if (layer != "AlphaDropout" && layer != "FeatureAlphaDropout")
      continue;
    ArrayRef<Op> run = ArrayRef(ops).slice(first, end - first);
    DenseSet<Variable> own, taken;
    for (const Op &op : run) {
      for (const Argument &argument : llvm::make_second_range(op.arguments))
        for (Variable variable : argument.variables)
          if (!own.contains(variable))
            taken.insert(variable);
      for (const Variables &result : op.results)
        own.insert_range(result);
    }
    if (taken.size() != 1)
      continue;
    ops[end - 1].bypass = *taken.begin();
    covered.insert_range(llvm::make_pointer_range(run));
  }
}

bool bypassDropouts(std::vector<Op> &ops) {
  DenseSet<const Op *> covered;
  findChannelDropouts(ops, covered);
  findAlphaDropouts(ops, covered);
  return llvm::none_of(ops,
                       [&](const Op &op) { return drawsNumbers(op) && !covered.contains(&op); });
}

} // namespace autopar::paddle
