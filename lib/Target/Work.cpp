#include "Backend.h"

namespace autopar {

void describeWork(const Kernel &kernel, proto::Launch &launch, const WorkSavings &savings) {
  // By argument, and whether it is written. A row stays in the cache between two stages.
  std::map<std::pair<int64_t, bool>, double> touched;
  double operations = 0;
  for (const Stage &stage : kernel.stages) {
    // For each node, the loops that it changes along. It is computed outside all others.
    std::vector<std::set<int>> loops;
    auto follow = [&](const Linear &form) {
      std::set<int> own;
      for (const auto &[loop, stride] : form.loops)
        own.insert(loop);
      for (const auto &[node, stride] : form.nodes)
        own.insert(loops[node].begin(), loops[node].end());
      return own;
    };
    auto count = [&](const std::set<int> &own) {
      return static_cast<double>(kernel.getTripCount(llvm::to_vector(own)));
    };
    auto touch = [&](int64_t argument, bool isWritten, const Linear &offset, Type element) {
      if (savings.staysInRegisters && savings.staysInRegisters(argument, isWritten))
        return;
      double &bytes = touched[{argument, isWritten}];
      bytes = std::max(bytes, count(follow(offset)) * static_cast<double>(getByteWidth(element)));
    };
    for (const Node &node : stage.nodes) {
      std::set<int> own = follow(node.index);
      for (NodeId operand : node.operands)
        own.insert(loops[operand].begin(), loops[operand].end());
      auto op = cast_if_present<FusibleOp>(node.op);
      operations += count(own) * (!op ? 1 : savings.getCost ? savings.getCost(op) : op.getCost());
      loops.push_back(std::move(own));
      if (node.kind == Node::Kind::Load)
        touch(node.number, false, node.index, node.type);
    }
    for (const Store &store : stage.stores) {
      operations += count(loops[store.value]);
      touch(store.argument, true, store.offset,
            store.type ? store.type : stage.nodes[store.value].type);
    }
  }
  launch.set_elements(launch.elements() + kernel.getNumElements());
  launch.set_operations(launch.operations() + operations);
  launch.set_bytes(llvm::sum_of(llvm::make_second_range(touched), launch.bytes()));
}

} // namespace autopar
