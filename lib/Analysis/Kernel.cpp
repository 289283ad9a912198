#include "autopar/Analysis/Kernel.h"

#include "llvm/Support/raw_ostream.h"

namespace autopar {

int64_t Kernel::getTripCount(ArrayRef<int> loops) const {
  int64_t count = 1;
  for (int loop : loops)
    count *= loopSizes[loop];
  return count;
}

int64_t Kernel::getNumElements() const {
  int64_t perRow = 0;
  for (const Stage &stage : stages)
    perRow += getTripCount(stage.parallelLoops) * getTripCount(stage.sequentialLoops);
  return perRow * (rowLoops ? getTripCount(*rowLoops) : 1);
}

std::string Kernel::getKey() const {
  std::vector<int64_t> words;
  auto add = [&](auto... values) { (words.push_back(static_cast<int64_t>(values)), ...); };
  auto addList = [&](const auto &list) {
    add(list.size());
    llvm::append_range(words, list);
  };
  auto addForm = [&](const Linear &form) {
    add(form.constant, form.loops.size(), form.nodes.size());
    for (auto [key, coefficient] :
         llvm::concat<const std::pair<const int, int64_t>>(form.loops, form.nodes))
      add(key, coefficient);
  };
  // Types, attributes and op names are uniqued, so their addresses stand for them.
  auto address = [](auto handle) {
    return reinterpret_cast<intptr_t>(handle.getAsOpaquePointer());
  };

  addList(loopSizes);
  add(rowLoops.has_value(), parameters.empty());
  addList(rowLoops.value_or(std::vector<int>()));
  for (const Stage &stage : stages) {
    addList(stage.parallelLoops);
    addList(stage.sequentialLoops);
    add(stage.nodes.size(), stage.stores.size(), stage.spansRows);
    for (const Node &node : stage.nodes) {
      add(node.kind, address(node.type), node.number, address(node.attribute),
          node.op ? address(node.op->getName()) : 0);
      addList(node.operands);
      addForm(node.index);
    }
    for (const Store &store : stage.stores) {
      add(store.kind, store.value, store.guard, store.combiner, store.argument,
          address(store.type));
      addForm(store.offset);
    }
  }
  return {reinterpret_cast<const char *>(words.data()), words.size() * sizeof(int64_t)};
}

/// The offset of a row's first element and the row's length, if the stage's one loop steps along
/// it.
static std::optional<std::pair<Linear, int64_t>> findRow(const Kernel &kernel, const Stage &stage,
                                                         Linear offset) {
  auto loops = llvm::to_vector(llvm::concat<const int>(stage.parallelLoops, stage.sequentialLoops));
  if (loops.size() != 1 || !offset.nodes.empty() || offset.getCoefficient(loops.front()) != 1)
    return std::nullopt;
  offset.loops.erase(loops.front());
  return std::pair(std::move(offset), kernel.loopSizes[loops.front()]);
}

bool Kernel::canOverwrite(int input, int output, bool acrossStages) const {
  const Stage *writer = nullptr;
  const Store *store = nullptr;
  for (const Stage &stage : stages)
    for (const Store &own : stage.stores)
      if (own.argument == output)
        std::tie(writer, store) = std::pair(&stage, &own);
  auto isOverwritten = [&](const Stage &stage, const Node &load) {
    if (store == nullptr || store->kind != Store::Kind::Assign ||
        getByteWidth(load.type) != getByteWidth(writer->nodes[store->value].type))
      return false;
    if (&stage >= writer || !acrossStages)
      return &stage == writer && load.index == store->offset;
    auto read = findRow(*this, stage, load.index), written = findRow(*this, *writer, store->offset);
    return read && written && read->first == written->first && read->second <= written->second;
  };
  for (const Stage &stage : stages)
    for (const Node &node : stage.nodes)
      if (node.kind == Node::Kind::Load && node.number == input && !isOverwritten(stage, node))
        return false;
  return !accumulatesInto(output);
}

bool Kernel::writes(int64_t argument) const {
  return llvm::any_of(stages, [&](const Stage &stage) {
    return llvm::any_of(stage.stores,
                        [&](const Store &store) { return store.argument == argument; });
  });
}

bool Kernel::accumulatesInto(int output) const {
  return llvm::any_of(stages, [&](const Stage &stage) {
    return llvm::any_of(stage.stores, [&](const Store &store) {
      return store.argument == output && store.kind == Store::Kind::Accumulate;
    });
  });
}

} // namespace autopar
