#include "autopar/Core/Strategy.h"

#include "StrategyText.h"
#include "autopar/Core/Error.h"
#include "autopar/Core/File.h"
#include "autopar/Core/Mesh.h"
#include "autopar/Core/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

namespace autopar {

/// The word in lower case, if it is one of `words`.
static std::string checkWord(const std::string &key, std::string_view text,
                             const std::vector<std::string> &words, std::string_view unsupported) {
  std::string word = toLower(trim(text));
  if (word == unsupported)
    throw Error(key + " " + quote(word) + " is not supported by this version of autopar");
  if (std::ranges::find(words, word) == words.end())
    throw Error("unknown " + key + " " + quote(text) + suggest(word, words));
  return word;
}

static void checkNumber(const std::string &key, double value, bool isInRange, const char *range) {
  if (isInRange && std::isfinite(value))
    return;
  char digits[32];
  char *end = std::to_chars(digits, std::end(digits), value).ptr;
  throw Error(quote("optimizer." + key) + " must be a finite number " + range + ", not " +
              std::string(digits, end));
}

static double checkAmount(const std::string &key, double value) {
  checkNumber(key, value, value >= 0, "of at least 0");
  return value;
}

static double checkBeta(const std::string &key, double value) {
  checkNumber(key, value, value >= 0 && value < 1, "of at least 0 and below 1");
  return value;
}

static void completeOptimizer(proto::Optimizer &optimizer) {
  if (optimizer.type().empty())
    throw Error("'optimizer.type' is missing: use 'sgd', 'adam' or 'adamw'");
  std::string type =
      checkWord("optimizer type", optimizer.type(), {"sgd", "adam", "adamw"}, "lamb");
  optimizer.set_type(type);
  auto refuse = [&](bool isGiven, const std::string &key) {
    if (isGiven)
      throw Error("optimizer " + quote(type) + " takes no " + quote(key));
  };

  optimizer.set_lr(checkAmount("lr", optimizer.has_lr() ? optimizer.lr() : 1e-3));
  if (type == "adamw" && !optimizer.has_weight_decay())
    optimizer.set_weight_decay(1e-2);
  optimizer.set_weight_decay(checkAmount("weight_decay", optimizer.weight_decay()));
  if (optimizer.has_clip_norm())
    checkNumber("clip_norm", optimizer.clip_norm(), optimizer.clip_norm() > 0, "above 0");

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

static void checkLayout(std::string_view entries, const Mesh &mesh) {
  Axes used;
  for (std::string_view entry : split(entries, ',')) {
    if (entry.empty())
      throw Error(quote(entries) + " has an empty entry; write '_' for a whole dimension");
    if (entry == "_")
      continue;
    for (std::string_view name : split(entry, '+')) {
      Axis axis = mesh.parseAxis(name);
      for (const Axis &other : used)
        if (other == axis || other.overlaps(axis))
          throw Error(quote(entries) + " uses axis " + quote(name) + " twice");
      used.push_back(axis);
    }
  }
}

static void complete(proto::Strategy &strategy) {
  Mesh mesh = Mesh::parse(strategy.mesh());
  strategy.set_mesh(mesh.str());
  // Sorted, so that the same one of several faults is reported on every run.
  std::map<std::string, std::string> layouts(strategy.layouts().begin(), strategy.layouts().end());
  for (const auto &[pattern, entries] : layouts) {
    try {
      checkLayout(entries, mesh);
    } catch (const Error &error) {
      throw Error("layout of " + quote(pattern) + ": " + error.what());
    }
  }
  if (strategy.has_optimizer())
    completeOptimizer(*strategy.mutable_optimizer());
  strategy.set_target(
      checkWord("target", strategy.target().empty() ? "cpu" : strategy.target(), {"cpu"}, "cuda"));
}

proto::Strategy parseStrategy(std::string_view text, std::string_view origin) {
  if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  try {
    bool isJson = trim(text).starts_with('{') || trim(text).starts_with('[');
    proto::Strategy strategy = isJson ? parseJsonStrategy(text) : parseTextStrategy(text);
    complete(strategy);
    return strategy;
  } catch (const Error &error) {
    throw Error(std::string(origin) + ": " + error.what());
  }
}

proto::Strategy readStrategy(const std::string &path) {
  return parseStrategy(readFile(path), path);
}

} // namespace autopar
