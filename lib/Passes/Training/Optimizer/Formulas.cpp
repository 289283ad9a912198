// The optimizers that a strategy can name. Scalar factors are computed in f64.

#include "Groups.h"
#include "Update.h"

#include <cfloat>
#include <cmath>

namespace autopar {
namespace {

Tensor sumSquares(const Tensor &x) { return (x * x).reduceAll(Combiner::Sum); }
Tensor atLeast(const Tensor &x, double least) { return x.map<ap::MaxOp>(x.filled(least)); }
Tensor interpolate(const Tensor &from, const Tensor &to, const Tensor &share) {
  return from + (to - from) * spread(share, from);
}

/// Brings the singular values of a matrix near 1, by a quintic Newton-Schulz iteration in bf16.
/// `divide` lays out the Gram matrix.
Tensor orthogonalize(const Tensor &matrix, int64_t steps, double eps,
                     function_ref<Tensor(const Tensor &)> divide) {
  Type wide = matrix.element(), low = wide.isF64() ? wide : matrix.getBuilder().getBF16Type();
  // The Gram matrix is that of the shorter side.
  bool isTall = matrix.shape()[0] > matrix.shape()[1];
  StringRef own = isTall ? "ki" : "ik", other = isTall ? "kj" : "jk";
  Tensor x = matrix.to(low).to(wide);
  x = (x / spread(atLeast(sumSquares(x).map<ap::SqrtOp>().to(low), eps), x)).to(low);
  for (int64_t step = 0; step < steps; ++step) {
    Tensor gram = divide(dot(x, own, x, other, "ij"));
    Tensor linear = gram.to(wide) * -4.7750;
    Tensor polynomial = (linear + dot(gram, "ik", gram, "kj", "ij").to(wide) * 2.0315).to(low);
    Tensor kept = x.to(wide) * 3.4445;
    x = (kept + dot(polynomial, "ij", x, other, own).to(wide)).to(low);
  }
  return x.to(wide);
}

/// The update of one parameter.
class Formula {
public:
  Formula(Update &update, const Update::Parameter &parameter, const proto::Optimizer &all,
          const Tensor &rate)
      : update(update), parameter(parameter), options(findGroup(all, parameter.global)),
        decay(getWeightDecay(all, parameter.global)), lr(rate), g(parameter.gradient) {
    update.getBuilder().setSite(inPhase(parameter.global, Phase::Update));
    if (options.lr() != all.lr())
      lr = lr * (options.lr() / all.lr());
    w = update.readWeight(parameter);
    if (parameter.isDirection)
      return;
    if (decay != 0 && (is("sgd") || is("adam")))
      g = g + w * decay;
    if (is("sgd"))
      advanceMomentum();
    else if (is("muon"))
      advanceMuon();
    else if (is("adafactor"))
      advanceAdafactor();
    else
      advanceAdam();
  }

  /// Whether it needs sums over the parameter, whose reductions share a bucket if all come first.
  bool hasNorms() const { return static_cast<bool>(squaredNorms[0]); }

  void finish() {
    update.getBuilder().setSite(inPhase(parameter.global, Phase::Update));
    Tensor rate = lr, direction = g;
    // With norms, the direction is computed again rather than held for every parameter until now.
    auto again = [&](const Tensor &x) { return hasNorms() ? x.map<ap::AfterOp>() : x; };
    if (mean) {
      Tensor first = again(mean);
      direction = getAdamDirection(first, again(square));
    }
    if (is("lamb"))
      rate = getLambRate();
    else if (is("muon"))
      rate = lr * getMuonFactor();
    else if (is("adafactor"))
      rate = getAdafactorRate();
    // As a factor, decoupled decay leaves an infinite weight as it is.
    bool shrinks = decay != 0 && (is("adamw") || is("muon") || is("adafactor"));
    Tensor kept = shrinks ? w * spread(1 - lr * decay, w) : w;
    update.writeWeight(parameter, kept - direction * spread(rate, w));
  }

private:
  bool is(StringRef type) const { return options.type() == type; }

  /// Writes `next` of the state's old value, and returns what is written.
  Tensor advance(StringRef key, RankedTensorType type, function_ref<Tensor(const Tensor &)> next) {
    ap::GlobalOp state = update.getState(parameter.global, key, type);
    return update.write(state, next(ap::read(update.getBuilder(), state)));
  }

  /// Each parameter counts for itself, since one may start to train later than the others.
  void countUpdate() {
    auto type = RankedTensorType::get({}, update.getBuilder().getI64Type());
    count = advance("step", type, [](const Tensor &old) { return old + 1; }).to(lr.element());
  }

  void advanceMomentum() {
    if (options.momentum() == 0)
      return;
    Tensor velocity =
        advance("momentum", g.type(), [&](const Tensor &v) { return v * options.momentum() + g; });
    g = options.nesterov() ? g + velocity * options.momentum() : velocity;
  }

  void advanceAdam() {
    countUpdate();
    auto getBias = [&](double beta) { return 1 - count.filled(beta).map<ap::PowOp>(count); };
    meanCorrection = 1 / getBias(options.beta1());
    deviationCorrection = getBias(options.beta2()).map<ap::RsqrtOp>();
    mean = advance("exp_avg", g.type(),
                   [&](const Tensor &m) { return m + (g - m) * (1 - options.beta1()); });
    square = advance("exp_avg_sq", g.type(), [&](const Tensor &v) {
      Tensor kept = v * options.beta2();
      return kept + g * g * (1 - options.beta2());
    });
    if (is("lamb"))
      squaredNorms = {sumSquares(w), sumSquares(getAdamDirection(mean, square))};
  }

  /// The direction includes LAMB's weight decay.
  Tensor getAdamDirection(const Tensor &first, const Tensor &second) const {
    Tensor deviation = second.map<ap::SqrtOp>();
    deviation = deviation * spread(deviationCorrection, first) + options.eps();
    Tensor direction = first * spread(meanCorrection, first) / deviation;
    return decay == 0 || !is("lamb") ? direction : direction + w * decay;
  }

  Tensor getLambRate() const {
    Tensor weightNorm = squaredNorms[0].map<ap::SqrtOp>();
    Tensor directionNorm = squaredNorms[1].map<ap::SqrtOp>();
    Tensor hasRatio = weightNorm.is(Predicate::Ne, 0);
    hasRatio = hasRatio & directionNorm.is(Predicate::Ne, 0);
    return select(hasRatio, lr * (weightNorm / directionNorm).to(lr.element()), lr);
  }

  void advanceMuon() {
    double momentum = options.momentum();
    Tensor average = advance("momentum", g.type(),
                             [&](const Tensor &m) { return m + (g - m) * (1 - momentum); });
    g = orthogonalize(options.nesterov() ? g + (average - g) * momentum : average,
                      options.ns_steps(), options.eps(),
                      [&](const Tensor &x) { return update.divide(parameter.global, x); });
  }

  double getMuonFactor() const {
    auto rows = static_cast<double>(w.shape()[0]), columns = static_cast<double>(w.shape()[1]);
    return options.adjust_lr_fn() == "original" ? std::sqrt(std::max(1.0, rows / columns))
                                                : 0.2 * std::sqrt(std::max(rows, columns));
  }

  /// A matrix keeps the means of its rows and columns. Leading dimensions are separate matrices.
  void advanceAdafactor() {
    countUpdate();
    Tensor share = count.map<ap::PowOp>(count.filled(options.beta2_decay())), variance;
    double eps = options.has_eps()     ? options.eps()
                 : g.element().isF64() ? DBL_EPSILON
                                       : FLT_EPSILON;
    auto average = [&](StringRef key, const Tensor &x) {
      return advance(key, x.type(), [&](const Tensor &old) { return interpolate(old, x, share); });
    };
    auto getMean = [](const Tensor &x, int64_t dim) {
      return (x.sum(dim) / static_cast<double>(x.shape()[dim]))
          .broadcast(resize(x.type(), dim, 1).getShape(), otherDims(x.rank(), dim));
    };
    auto expand = [&](const Tensor &x) { return x.broadcastLeading(g.shape()); };
    if (int64_t rank = g.rank(); rank < 2) {
      variance = average("variance", g * g);
    } else {
      Tensor rows = average("row_var", getMean(g * g, rank - 1));
      Tensor columns = average("col_var", getMean(g * g, rank - 2));
      variance = expand(rows);
      variance = variance * expand(columns);
      variance = variance / expand(atLeast(getMean(rows, rank - 2), eps));
    }
    g = g * atLeast(variance, eps * eps).map<ap::RsqrtOp>();
    squaredNorms = {sumSquares(w), sumSquares(g)};
  }

  /// The step is relative to the weight's size, and the direction's is clipped to `d`.
  Tensor getAdafactorRate() const {
    auto getSize = [&](const Tensor &squares) {
      return (squares.to(lr.element()) / static_cast<double>(sizeOf(w))).map<ap::SqrtOp>();
    };
    Tensor rate = lr.map<ap::MinOp>(count.map<ap::RsqrtOp>());
    rate = rate * atLeast(getSize(squaredNorms[0]), options.eps2());
    return rate / atLeast(getSize(squaredNorms[1]) / options.d(), 1);
  }

  Update &update;
  const Update::Parameter &parameter;
  const proto::Optimizer &options;
  double decay;
  /// The weight moves against `g`, unless it has moments.
  Tensor lr, g, w, count;
  /// For Adam and LAMB: the moments, and the scalar factors that correct their bias.
  Tensor mean, square, meanCorrection, deviationCorrection;
  /// For LAMB and Adafactor: the sums of the squares of the weight and of its direction.
  std::array<Tensor, 2> squaredNorms;
};

} // namespace

void applyFormulas(Update &update, const proto::Optimizer &options) {
  Tensor rate = update.readLearningRate();
  std::vector<Formula> waiting;
  for (const Update::Parameter &parameter : llvm::make_second_range(update.getParameters())) {
    if (Formula formula(update, parameter, options, rate); formula.hasNorms())
      waiting.push_back(formula);
    else
      formula.finish();
  }
  llvm::for_each(waiting, std::mem_fn(&Formula::finish));
}

} // namespace autopar
