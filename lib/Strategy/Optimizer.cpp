#include "Keys.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <map>

namespace autopar {

using Words = std::vector<std::string_view>;

/// The keys of each type's formula, besides `lr`.
static const std::map<std::string_view, Words> &getFormulaKeys() {
  static const Words adam = {"weight_decay", "beta1", "beta2", "eps"};
  static const std::map<std::string_view, Words> keys = {
      {"sgd", {"weight_decay", "momentum", "nesterov"}},
      {"adam", adam},
      {"adamw", adam},
      {"lamb", adam},
      {"muon", {"weight_decay", "momentum", "nesterov", "eps", "ns_steps", "adjust_lr_fn"}},
      {"adafactor", {"weight_decay", "beta2_decay", "eps", "eps2", "d"}},
      {"program", {}},
      {"gradients", {}}};
  return keys;
}

/// Throws unless each key that is set is the type's own, or among `others`.
static void refuseForeignKeys(const proto::Optimizer &optimizer, const std::string &subject,
                              const Words &others) {
  std::vector<const google::protobuf::FieldDescriptor *> fields;
  proto::Optimizer::GetReflection()->ListFields(optimizer, &fields);
  for (const auto *field : fields)
    if (const std::string &key = field->name();
        key != "type" && key != "lr" && std::ranges::count(others, key) == 0 &&
        std::ranges::count(getFormulaKeys().at(optimizer.type()), key) == 0)
      throw Error(subject + " takes no " + quote(key));
}

/// Checks the keys of one formula, and fills in its defaults. `prefix` is its place in messages.
static void completeFormula(proto::Optimizer &own, const std::string &prefix) {
  auto amount = [&](const char *key, bool isGiven, double given, double byDefault) {
    double value = isGiven ? given : byDefault;
    return checkNumber(prefix + key, value, value >= 0, "of at least 0");
  };
  auto beta = [&](const char *key, double value) {
    return checkNumber(prefix + key, value, value >= 0 && value < 1, "of at least 0 and below 1");
  };
  const std::string &type = own.type();
  own.set_lr(amount("lr", own.has_lr(), own.lr(), type == "adafactor" ? 1e-2 : 1e-3));
  if (getFormulaKeys().at(type).empty())
    return;
  double decay = type == "adamw" ? 1e-2 : type == "muon" ? 0.1 : 0;
  own.set_weight_decay(amount("weight_decay", own.has_weight_decay(), own.weight_decay(), decay));
  if (type == "sgd") {
    own.set_momentum(amount("momentum", own.has_momentum(), own.momentum(), 0));
    if (own.nesterov() && own.momentum() == 0)
      throw Error(quote(prefix + "nesterov") + " needs a momentum above 0");
  } else if (type == "muon") {
    own.set_momentum(amount("momentum", own.has_momentum(), own.momentum(), 0.95));
    own.set_nesterov(!own.has_nesterov() || own.nesterov());
    own.set_eps(amount("eps", own.has_eps(), own.eps(), 1e-7));
    own.set_ns_steps(
        checkCount(prefix + "ns_steps", own.has_ns_steps() ? own.ns_steps() : 5, 1, 99));
    own.set_adjust_lr_fn(checkWord(prefix + "adjust_lr_fn",
                                   own.has_adjust_lr_fn() ? own.adjust_lr_fn() : "original",
                                   {"original", "match_rms_adamw"}));
  } else if (type == "adafactor") {
    double power = own.has_beta2_decay() ? own.beta2_decay() : -0.8, d = own.has_d() ? own.d() : 1;
    own.set_beta2_decay(checkNumber(prefix + "beta2_decay", power, power <= 0, "of at most 0"));
    own.set_d(checkNumber(prefix + "d", d, d >= 1, "of at least 1"));
    own.set_eps2(amount("eps2", own.has_eps2(), own.eps2(), 1e-3));
    amount("eps", own.has_eps(), own.eps(), 0);
  } else {
    own.set_beta1(beta("beta1", own.has_beta1() ? own.beta1() : 0.9));
    own.set_beta2(beta("beta2", own.has_beta2() ? own.beta2() : 0.999));
    own.set_eps(amount("eps", own.has_eps(), own.eps(), 1e-8));
  }
}

/// A group of the optimizer's type has its settings by default. One of another has only its `lr`.
static void completeGroup(proto::Optimizer &group, const proto::Optimizer &outer,
                          const std::string &key) {
  if (group.params().empty())
    throw Error(quote(key + ".params") + " is missing: give patterns of the group's parameters");
  checkNames(key + ".params", group.params());
  group.set_type(checkWord(key + ".type", group.type().empty() ? outer.type() : group.type(),
                           {"sgd", "adam", "adamw", "lamb", "muon", "adafactor"}));
  refuseForeignKeys(group, quote(key) + ", a group of type " + quote(group.type()) + ",",
                    {"params"});
  proto::Optimizer complete;
  if (group.type() == outer.type()) {
    complete = outer;
    complete.clear_groups();
    complete.clear_no_decay();
    complete.clear_clip_norm();
    complete.clear_master_weights();
  }
  complete.set_lr(outer.lr());
  complete.MergeFrom(group);
  completeFormula(complete, key + ".");
  if (outer.lr() == 0 && complete.lr() != 0)
    throw Error(quote(key + ".lr") + " follows the learning rate of a step in proportion, so "
                                     "'optimizer.lr' cannot be 0");
  group = std::move(complete);
}

void completeOptimizer(proto::Optimizer &optimizer) {
  if (optimizer.type().empty())
    throw Error(
        "'optimizer.type' is missing: use 'sgd', 'adam', 'adamw', 'lamb', 'muon' or 'adafactor'");
  optimizer.set_type(
      checkWord("optimizer type", optimizer.type(),
                {"sgd", "adam", "adamw", "lamb", "muon", "adafactor", "program", "gradients"}));
  const std::string &type = optimizer.type();
  refuseForeignKeys(optimizer, "optimizer " + quote(type),
                    type == "gradients" ? Words{"master_weights"}
                    : type == "program"
                        ? Words{"master_weights", "clip_norm"}
                        : Words{"master_weights", "clip_norm", "no_decay", "groups"});
  completeFormula(optimizer, "optimizer.");
  checkNames("optimizer.no_decay", optimizer.no_decay());
  optimizer.set_master_weights(!optimizer.has_master_weights() || optimizer.master_weights());
  if (optimizer.has_clip_norm())
    checkNumber("optimizer.clip_norm", optimizer.clip_norm(), optimizer.clip_norm() > 0, "above 0");
  for (int number = 0; number < optimizer.groups_size(); ++number)
    completeGroup(*optimizer.mutable_groups(number), optimizer,
                  "optimizer.groups[" + std::to_string(number) + "]");
}

} // namespace autopar
