#include "Random.h"

namespace autopar::paddle {

void ignoreSeed(Node &node) {
  node.ignore("seed fix_seed seed_tensor fixed_seed_offset rng_name");
  if (node.flag("fix_seed") || node.has("seed_tensor") || node.has("fixed_seed_offset") ||
      (!node.has("fix_seed") && node.flag("seed")))
    node.entry.warnings.insert("the seed of " + cite(node.op.savedName) +
                               " ops is not used; the strategy's seed decides all random numbers");
}

double getDropoutRate(Node &node, StringRef name) {
  ignoreSeed(node);
  double rate = node.real(name, 0);
  require(rate >= 0 && rate <= 1, "its rate of dropout is not between 0 and 1");
  return node.trains() ? rate : 0;
}

Tensor dropOut(Node &node, const Tensor &x, StringRef name) {
  double rate = getDropoutRate(node, name);
  int64_t id = node.entry.nextRandomId++;
  return rate == 0 ? x : x.map<ap::DropoutOp>(rate, id);
}

/// The other mode scales by 1 - p in evaluation, and not at all in training. Both are the usual
/// dropout times 1 - p.
static Tensor lowerDropout(Node &node) {
  Tensor y = dropOut(node, node.floats("x"), "p");
  if (node.choice("mode", {"downgrade_in_infer", "downscale_in_infer", "upscale_in_train"}) ==
      "upscale_in_train")
    return y;
  return y * (1 - node.real("p", 0));
}

static Tensor lowerRrelu(Node &node) {
  Tensor x = node.floats("x");
  double lower = node.real("lower", 1.0 / 8), upper = node.real("upper", 1.0 / 3);
  node.entry.needsEvaluation = true;
  if (!node.trains())
    return x.map<ap::LeakyReluOp>((lower + upper) / 2);
  Tensor slope = node.entry.drawUniform(x.shape()) * (upper - lower) + lower;
  return select(x.is(Predicate::Ge, 0), x, x * slope.to(x.element()));
}

template <bool isNormal>
static Tensor lowerDraw(Node &node) {
  ignoreSeed(node);
  Dims shape = node.integers("shape");
  checkShape(shape);
  Type element = node.element("dtype", node.builder.getF32Type());
  require(element.isFloat(), "it gives only floating-point numbers");
  if (isNormal)
    return (node.entry.drawNormal(shape) * node.real("std", 1) + node.real("mean", 0)).to(element);
  double low = node.real("min", -1);
  return (node.entry.drawUniform(shape) * (node.real("max", 1) - low) + low).to(element);
}

void addRandom(Lowerings &table) {
  table["dropout"] = {"x seed_tensor p", lowerDropout};
  table["fused_dropout_add"] = {"x y seed_tensor", [](Node &node) {
                                  Tensors terms = unify({lowerDropout(node), node.floats("y")});
                                  return terms[0] + terms[1];
                                }};
  table["rrelu"] = {"x", lowerRrelu};
  table["uniform"] = {"shape min max", lowerDraw<false>};
  table["gaussian"] = {"shape", lowerDraw<true>};
  table["bernoulli"] = {
      "x", [](Node &node) {
        Tensor chance = node.floats("x"), drawn = node.entry.drawUniform(chance.shape());
        return drawn.is(Predicate::Lt, chance.to(drawn.element())).to(chance.element());
      }};
}

} // namespace autopar::paddle
