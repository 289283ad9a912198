// Reads the protobuf message that Paddle 2 writes.

#include "Import/Files.h"
#include "LegacyNames.h"
#include "autopar/paddle.pb.h"

namespace autopar::paddle {

namespace {

/// The bits of the attribute `op_role`. An op with any other bit is not of the forward pass.
constexpr int lossRole = 0x100;

int getRole(const OpProto &op) {
  for (const AttributeProto &attribute : op.attributes())
    if (attribute.name() == "op_role" && attribute.i32_size() > 0)
      return attribute.i32(0);
  return 0;
}

/// The last frame of a Python traceback that is not Paddle's own.
void findSourceLine(const AttributeProto &callStack, Op &op) {
  for (StringRef frame : callStack.texts()) {
    auto [path, rest] = frame.trim().split("\", line ");
    if (unsigned line = 0; path.consume_front("File \"") && !rest.consumeInteger(10, line) &&
                           !path.contains("-packages/paddle/") && !path.contains("/decorator") &&
                           !path.contains("/to_static_tmp/") && !path.starts_with("<"))
      std::tie(op.file, op.line) = std::pair(path.str(), line);
  }
}

class LegacyReader {
public:
  LegacyReader(const ProgramProto &program, MLIRContext *context)
      : program(program), context(context), isRead(program.blocks_size()) {}

  Graph read() {
    graph.isLegacy = true;
    graph.isFromPaddle2 = program.version().number() < 3'000'000;
    for (const BlockProto &block : program.blocks())
      for (const VariableProto &variable : block.variables())
        if (variable.type().has_dense())
          declarations.try_emplace(variable.name(), &variable);
    readBlock(0, /*depth=*/0);

    bool hasFeeds = !graph.inputs.empty();
    for (const auto &[name, variable] : declarations) {
      if (!hasFeeds && variable->is_fed() && used.contains(name))
        addInput(name);
      // The optimizer's state persists too, but its file is another.
      if (!variable->persistable() || (hasBackward && !used.contains(name)))
        continue;
      Port port = describe(name);
      checkShape(port.shape);
      Weight &weight = graph.addWeight(port.name, RankedTensorType::get(port.shape, port.element),
                                       port.variable);
      if (variable->stop_gradient())
        weight.kind = ap::GlobalKind::Frozen;
    }
    return std::move(graph);
  }

private:
  Variable getVariable(StringRef name) {
    auto [known, isNew] = used.try_emplace(name);
    return isNew ? known->second = graph.addVariable() : known->second;
  }

  template <typename Names>
  void appendVariables(const Names &names, Variables &list) {
    for (StringRef name : names)
      list.push_back(getVariable(name));
  }

  Port describe(StringRef name) {
    auto found = declarations.find(name);
    require(found != declarations.end(), cite(name) + " is not a dense tensor");
    const TensorProto &tensor = found->second->type().dense().tensor();
    return {name.str(), getVariable(name), getElementType(context, tensor.element()),
            Dims(tensor.dims().begin(), tensor.dims().end())};
  }

  void addInput(StringRef name) { graph.inputs.push_back(describe(name)); }

  static StringRef getOnly(const google::protobuf::RepeatedPtrField<OpProto::Slot> &slots) {
    require(slots.size() == 1 && slots[0].variables_size() == 1,
            "a feed or a fetch does not name one variable");
    return slots[0].variables(0);
  }

  size_t readBlock(int index, int depth) {
    constexpr int deepest = 48;
    require(index >= 0 && index < program.blocks_size() && !isRead[index],
            "an op names a block that is missing, or is another op's");
    require(depth <= deepest, "branches and loops nest more than " + Twine(deepest) + " deep");
    isRead[index] = true;
    size_t number = graph.bodies.size();
    std::vector<Op> &ops = graph.bodies.emplace_back().ops;
    std::optional<Variable> loss;
    for (const OpProto &op : program.blocks(index).ops()) {
      if (op.type() == "feed") {
        addInput(getOnly(op.outputs()));
      } else if (op.type() == "fetch") {
        StringRef name = getOnly(op.inputs());
        graph.outputs.push_back({name.str(), getVariable(name)});
      } else if ((getRole(op) & ~lossRole) != 0 && index == 0) {
        // An op for the learning rate may come before the forward pass.
        hasBackward = true;
      } else {
        const Op &own = ops.emplace_back(readOp(op, depth));
        if (getRole(op) == lossRole && !own.results.empty() && !own.results.back().empty())
          loss = own.results.back().front();
      }
    }
    if (index == 0 && hasBackward) {
      require(loss.has_value(), "the program has gradient or optimizer ops, but marks no loss");
      graph.keepForward(ops.size(), *loss);
    }
    return number;
  }

  void readValue(const AttributeProto &attribute, Argument &argument) {
    auto append = [&](const auto &...lists) { (llvm::append_range(argument.numbers, lists), ...); };
    append(attribute.i32(), attribute.i32s(), attribute.i64(), attribute.i64s(), attribute.f32(),
           attribute.f32s(), attribute.f64(), attribute.f64s(), attribute.flag(),
           attribute.flags());
    for (const auto *list : {&attribute.scalar(), &attribute.scalars()})
      for (const AttributeProto::Scalar &scalar : *list)
        argument.numbers.push_back(scalar.has_real()      ? Number(scalar.real())
                                   : scalar.has_integer() ? Number(scalar.integer())
                                                          : Number(scalar.flag()));
    appendVariables(attribute.variable(), argument.variables);
    appendVariables(attribute.variables(), argument.variables);
    if (attribute.has_text() || attribute.texts_size() > 0)
      argument.text = attribute.text() + llvm::join(attribute.texts(), " ");
  }

  Op readOp(const OpProto &proto, int depth) {
    Translation translation(proto.type());
    Op op{translation.getName().str(), proto.type()};
    for (const AttributeProto &attribute : proto.attributes()) {
      if (attribute.name() == "op_callstack")
        findSourceLine(attribute, op);
      else if (attribute.has_block())
        op.bodies.push_back(readBlock(attribute.block(), depth + 1));
      else
        readValue(attribute, op.arguments[translation.rename(attribute.name())]);
    }
    // The text is exact, and the attribute `value` only an f32.
    if (auto exact = op.arguments.extract("str_value"); exact && exact.mapped().text > "")
      op.arguments["value"].numbers = {std::strtold(exact.mapped().text->c_str(), nullptr)};
    // A slot that is filled overrides the attribute of the same meaning.
    for (const OpProto::Slot &slot : proto.inputs())
      if (slot.variables_size() > 0)
        appendVariables(slot.variables(),
                        (op.arguments[translation.rename(slot.name())] = {}).variables);

    SmallVector<StringRef> wanted = translation.getResults();
    op.results.resize(std::max<size_t>(wanted.size(), 1));
    op.stopsGradient.resize(op.results.size());
    for (const OpProto::Slot &slot : proto.outputs()) {
      bool isMain = llvm::is_contained({"Out", "out", "Output", "output", "Y", "Loss", "Result"},
                                       slot.name());
      size_t number =
          wanted.empty() ? (isMain ? 0 : 1) : llvm::find(wanted, slot.name()) - wanted.begin();
      if (number >= op.results.size())
        continue;
      appendVariables(slot.variables(), op.results[number]);
      op.stopsGradient[number] = llvm::all_of(slot.variables(), [&](StringRef name) {
        auto found = declarations.find(name);
        return found != declarations.end() && found->second->stop_gradient();
      });
    }
    if (op.name == "array_write")
      op.arguments["array"].variables = op.results[0];
    return op;
  }

  const ProgramProto &program;
  MLIRContext *context;
  Graph graph;
  std::map<StringRef, const VariableProto *> declarations;
  llvm::StringMap<Variable> used;
  std::vector<bool> isRead;
  bool hasBackward = false;
};

} // namespace

Graph readLegacy(StringRef bytes, MLIRContext *context) {
  google::protobuf::Arena arena(getArenaOptions());
  allowMessagesFor(std::ssize(bytes));
  auto *program = google::protobuf::Arena::CreateMessage<ProgramProto>(&arena);
  require(program->ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
              program->blocks_size() > 0,
          "it is not a program that PaddlePaddle saved, or it is damaged");
  return LegacyReader(*program, context).read();
}

} // namespace autopar::paddle
