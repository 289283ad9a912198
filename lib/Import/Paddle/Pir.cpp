// Reads the JSON that Paddle 3 writes.

#include "Node.h"
#include "Support/JsonText.h"

#include <cmath>

namespace autopar::paddle {

namespace {

using Json = nlohmann::json;

const Json::array_t &asList(const Json &value) { return value.get_ref<const Json::array_t &>(); }
const std::string &asText(const Json &value) { return value.get_ref<const std::string &>(); }

Number asNumber(const Json &value) {
  if (value.is_boolean())
    return value.get<bool>() ? 1 : 0;
  return value.is_number_integer() && !value.is_number_unsigned() ? value.get<int64_t>()
                                                                  : value.get<Number>();
}

Dims asIntegers(const Json &list) {
  return llvm::map_to_vector(asList(list), [](const Json &x) { return toInteger(asNumber(x)); });
}

/// The name of an op, type or attribute, without the number of its dialect.
StringRef getKind(const Json &value) {
  StringRef kind = asText(value.at("#"));
  auto [dialect, rest] = kind.split('.');
  return llvm::is_contained({"0", "1", "2", "4", "dist_op"}, dialect) ? rest : kind;
}

/// Flattens lists. What holds neither numbers nor text stays empty, and is refused unless unneeded.
void readValue(const Json &value, Argument &argument) {
  if (value.is_array()) {
    for (const Json &item : value)
      readValue(item, argument);
  } else if (value.is_string()) {
    argument.text = asText(value);
  } else if (value.is_number() || value.is_boolean()) {
    argument.numbers.push_back(asNumber(value));
  } else if (value.contains("VD")) {
    const std::string &word = asText(value.at("VD"));
    argument.numbers.push_back(word == "INF" ? INFINITY : word == "-INF" ? -INFINITY : NAN);
  } else if (value.contains("D")) {
    readValue(value.at("D"), argument);
  }
}

const Json *findAttribute(const Json &op, const char *list, StringRef name) {
  if (op.contains(list))
    for (const Json &attribute : asList(op.at(list)))
      if (asText(attribute.at("N")) == name)
        return &attribute.at("AT");
  return nullptr;
}

/// The placement of the op's first result.
std::shared_ptr<const Placement> readPlacement(const Json &op, const char *list) {
  const Json *attribute = findAttribute(op, list, "op_dist_attr");
  if (!attribute)
    return nullptr;
  const Json &tensor = attribute->at("D").at(2).at(0).at("D"), &mesh = tensor.at(0).at("D");
  auto placement = std::make_shared<Placement>();
  placement->axisSizes = asIntegers(mesh.at(0));
  placement->ranks = asIntegers(mesh.at(1));
  for (const Json &name : asList(mesh.at(2)))
    placement->axisNames.push_back(asText(name));
  for (const Json &axes : asList(tensor.at(1)))
    llvm::erase(
        placement->dims.emplace_back(asIntegers(axes.is_array() ? axes : Json::array({axes}))), -1);
  placement->isPartial = !tensor.at(2).empty();
  return placement;
}

class PirReader {
public:
  explicit PirReader(MLIRContext *context) : context(context) {}

  Graph read(const Json &root) {
    constexpr int64_t newestVersion = 4;
    require(root.contains("base_code") && root.at("base_code").value("magic", Json()) == "pir",
            "it is JSON, but not a program that PaddlePaddle saved");
    int64_t version = toInteger(asNumber(root.at("base_code").at("version")));
    require(version <= newestVersion, "it has version " + Twine(version) +
                                          " of Paddle's format, and autopar reads up to " +
                                          Twine(newestVersion));
    readRegion(root.at("program").at("regions").at(0));
    if (graph.outputs.empty())
      graph.outputs = std::move(shadows);
    cutBackward();
    return std::move(graph);
  }

  std::string describePlace() const {
    return countOps == 0 ? "" : " at op " + std::to_string(countOps);
  }

private:
  Variable getVariable(const Json &id) {
    auto [known, isNew] = variables.try_emplace(toInteger(asNumber(id)));
    return isNew ? known->second = graph.addVariable() : known->second;
  }

  size_t readRegion(const Json &region) {
    size_t number = graph.bodies.size();
    Body &body = graph.bodies.emplace_back();
    require(asList(region.at("blocks")).size() <= 1, "a region has several blocks");
    for (const Json &block : region.at("blocks")) {
      for (const Json &argument : asList(block.at("args")))
        body.arguments.push_back(getVariable(argument.at("#")));
      for (const Json &op : asList(block.at("ops"))) {
        ++countOps;
        if (getKind(op) == "p")
          readWeight(op);
        else if (Op own = readOp(op); !takePort(own))
          body.ops.push_back(std::move(own));
      }
    }
    return number;
  }

  void readWeight(const Json &op) {
    const Json *type = &op.at("O").at("TT");
    // A file without these flags was saved for inference only.
    Dims flags = op.contains("OA") ? asIntegers(op.at("OA")) : Dims{1, 0, 1};
    require(flags.size() >= 3, "a weight has too few flags");
    if (flags[0] == 0)
      return;
    if (getKind(*type) == "t_dist_dtensor")
      type = &type->at("D").at(0);
    const std::string &name = asText(op.at("A").at(3));
    require(getKind(*type) == "t_dtensor", "the weight " + cite(name) + " is not a dense tensor");
    StringRef element = getKind(type->at("D").at(0));
    element.consume_front("t_");
    Dims shape = asIntegers(type->at("D").at(1));
    checkShape(shape);
    Weight &weight =
        graph.addWeight(name, RankedTensorType::get(shape, getElementType(context, element)),
                        getVariable(op.at("O").at("%")));
    if (flags[1] != 0 || flags[2] == 0)
      weight.kind = ap::GlobalKind::Frozen;
    weight.placement = readPlacement(op, "DA");
  }

  Op readOp(const Json &json) {
    Op op{.savedName = getKind(json).str()};
    StringRef name = op.savedName;
    bool isInPlace = name.consume_back("_");
    const Json::array_t &operands = asList(json.at("I"));
    op.name = name;
    // Before Paddle 3.3 this name stood for the fused op.
    if (name == "rms_norm" && operands.size() == 5)
      op.name = "fused_rms_norm_quant";
    // The builtin dialect's `split` takes a list apart.
    if (json.at("#") == "0.split")
      op.name = "unpack";

    for (const Json &attribute : asList(json.at("A")))
      readValue(attribute.at("AT"), op.arguments[asText(attribute.at("N"))]);
    if (auto path = op.arguments.extract("struct_name")) {
      op.module = StringRef(path.mapped().text.value_or("")).trim('/');
      std::ranges::replace(op.module, '/', '.');
    }
    if (op.name == "shard_tensor" || op.name == "reshard")
      op.placement = readPlacement(json, "A");

    StringRef names = getLowerings().lookup(op.name).operands;
    for (auto [number, operand] : llvm::enumerate(operands)) {
      auto [own, rest] = names.split(' ');
      if (!own.consume_back("*"))
        names = rest;
      if (asNumber(operand.at("%")) != 0)
        op.arguments[own.empty() ? "operand " + std::to_string(number) : own.str()]
            .variables.push_back(getVariable(operand.at("%")));
    }
    // The result of an op in place is its operand's variable.
    if (size_t changed = op.name == "assign_out" ? 1 : 0;
        isInPlace && !name.ends_with("batch_norm") && name != "share_data" &&
        changed < operands.size() && !json.at("O").empty())
      variables[toInteger(asNumber(json.at("O").at(0).at("%")))] =
          getVariable(operands[changed].at("%"));
    for (const Json &result : asList(json.at("O")))
      op.results.push_back({getVariable(result.at("%"))});
    if (const Json *flags = findAttribute(json, "OA", "stop_gradient"))
      for (const Json &flag : asList(flags->at("D")))
        op.stopsGradient.push_back(asNumber(flag.at("D")) != 0);
    if (const Json *flags = findAttribute(json, "OA", "persistable"); flags && op.name == "data")
      readValue(*flags, op.arguments["persistable"]);
    if (json.contains("regions"))
      for (const Json &region : asList(json.at("regions")))
        op.bodies.push_back(readRegion(region));
    return op;
  }

  /// Returns true if the op only declares an input or an output.
  bool takePort(Op &op) {
    auto getName = [&](const char *key) { return op.arguments[key].text.value_or(""); };
    if (op.name == "data") {
      require(op.results.size() == 1, "an input has no value");
      // The optimizer's state looks like an input that persists.
      if (!llvm::is_contained(op.arguments["persistable"].numbers, 1))
        graph.inputs.push_back({getName("name"), op.results[0][0],
                                getElementType(context, getName("dtype")),
                                llvm::map_to_vector(op.arguments["shape"].numbers, toInteger)});
      return true;
    }
    if (op.name != "fetch" && op.name != "shadow_output")
      return false;
    const Variables &source = op.arguments["operand 0"].variables;
    require(source.size() == 1, "an output has no value");
    if (op.name == "fetch") {
      graph.outputs.push_back({getName("name"), source[0]});
    } else if (auto weight = graph.weights.find(getName("output_name"));
               weight == graph.weights.end()) {
      shadows.push_back({getName("output_name"), source[0]});
    } else if (weight->second.variable != source[0]) {
      op = {"assign", op.savedName, {{"x", {source}}}, {{weight->second.variable}}};
      return false;
    }
    return true;
  }

  /// The backward pass starts from ones in the shape of the loss.
  void cutBackward() {
    std::vector<Op> &ops = graph.bodies.front().ops;
    auto first = llvm::find_if(ops, [](const Op &op) { return op.name.ends_with("_grad"); });
    if (first == ops.end())
      return;
    auto seed = std::find_if(std::make_reverse_iterator(first), ops.rend(),
                             [](const Op &op) { return op.name == "full_like"; });
    require(seed != ops.rend() && seed->arguments["x"].variables.size() == 1,
            "the program has gradient ops, but no loss that they start from; save it before "
            "minimize(), or with paddle.jit.save");
    graph.keepForward(ops.rend() - seed - 1, seed->arguments["x"].variables[0]);
  }

  MLIRContext *context;
  Graph graph;
  std::map<int64_t, Variable> variables;
  std::vector<Port> shadows;
  int64_t countOps = 0;
};

} // namespace

Graph readPir(StringRef bytes, MLIRContext *context) {
  PirReader reader(context);
  try {
    return reader.read(parseJson(bytes));
  } catch (const Json::exception &error) {
    refuse("the program is damaged" + reader.describePlace() + ": " +
           StringRef(error.what()).split("] ").second.take_front(200));
  }
}

} // namespace autopar::paddle
