#include "Keys.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar {

static double checkAmount(const std::string &key, double value) {
  return checkNumber("optimizer." + key, value, value >= 0, "of at least 0");
}

static double checkBeta(const std::string &key, double value) {
  return checkNumber("optimizer." + key, value, value >= 0 && value < 1,
                     "of at least 0 and below 1");
}

void completeOptimizer(proto::Optimizer &optimizer) {
  if (optimizer.type().empty())
    throw Error("'optimizer.type' is missing: use 'sgd', 'adam', 'adamw' or 'lamb'");
  std::string type =
      checkWord("optimizer type", optimizer.type(), {"sgd", "adam", "adamw", "lamb"});
  optimizer.set_type(type);
  auto refuse = [&](bool isGiven, const std::string &key) {
    if (isGiven)
      throw Error("optimizer " + quote(type) + " takes no " + quote(key));
  };

  optimizer.set_lr(checkAmount("lr", optimizer.has_lr() ? optimizer.lr() : 1e-3));
  if (type == "adamw" && !optimizer.has_weight_decay())
    optimizer.set_weight_decay(1e-2);
  optimizer.set_weight_decay(checkAmount("weight_decay", optimizer.weight_decay()));
  checkNames("optimizer.no_decay", optimizer.no_decay());
  optimizer.set_master_weights(!optimizer.has_master_weights() || optimizer.master_weights());
  if (optimizer.has_clip_norm())
    checkNumber("optimizer.clip_norm", optimizer.clip_norm(), optimizer.clip_norm() > 0, "above 0");

  if (type == "sgd") {
    refuse(optimizer.has_beta1(), "beta1");
    refuse(optimizer.has_beta2(), "beta2");
    refuse(optimizer.has_eps(), "eps");
    optimizer.set_momentum(checkAmount("momentum", optimizer.momentum()));
  } else {
    refuse(optimizer.has_momentum(), "momentum");
    optimizer.set_beta1(checkBeta("beta1", optimizer.has_beta1() ? optimizer.beta1() : 0.9));
    optimizer.set_beta2(checkBeta("beta2", optimizer.has_beta2() ? optimizer.beta2() : 0.999));
    optimizer.set_eps(checkAmount("eps", optimizer.has_eps() ? optimizer.eps() : 1e-8));
  }
}

} // namespace autopar
