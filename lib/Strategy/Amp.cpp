#include "Keys.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cfloat>

namespace autopar {

static void completeLists(proto::Amp &amp) {
  checkNames("amp.custom_white_list", amp.custom_white_list());
  checkNames("amp.custom_black_list", amp.custom_black_list());
  checkNames("amp.custom_black_varnames", amp.custom_black_varnames());
  for (auto *list : {amp.mutable_custom_white_list(), amp.mutable_custom_black_list()})
    for (std::string &op : *list)
      op = toLower(trim(op));
  for (const std::string &op : amp.custom_white_list())
    if (std::ranges::count(amp.custom_black_list(), op) > 0)
      throw Error("op " + quote(op) +
                  " is on both 'amp.custom_white_list' and 'amp.custom_black_list'");
}

/// The first of the keys that steer a dynamic scale that is given, or null.
static const char *findDynamicKey(const proto::Amp &amp) {
  if (amp.has_incr_every_n_steps())
    return "amp.incr_every_n_steps";
  if (amp.has_incr_ratio())
    return "amp.incr_ratio";
  if (amp.has_decr_every_n_nan_or_inf())
    return "amp.decr_every_n_nan_or_inf";
  return amp.has_decr_ratio() ? "amp.decr_ratio" : nullptr;
}

static const char *findScalingKey(const proto::Amp &amp) {
  if (amp.has_init_loss_scaling())
    return "amp.init_loss_scaling";
  return amp.has_use_dynamic_loss_scaling() ? "amp.use_dynamic_loss_scaling" : findDynamicKey(amp);
}

static void completeScaling(proto::Amp &amp) {
  double scale = amp.has_init_loss_scaling() ? amp.init_loss_scaling() : 32768;
  amp.set_init_loss_scaling(checkNumber("amp.init_loss_scaling", scale,
                                        scale >= 1 && scale <= FLT_MAX,
                                        "of at least 1 that fits in f32"));
  if (amp.has_use_dynamic_loss_scaling() && !amp.use_dynamic_loss_scaling()) {
    if (const char *key = findDynamicKey(amp))
      throw Error(quote(key) + " has no effect while 'amp.use_dynamic_loss_scaling' is false");
    return;
  }
  amp.set_use_dynamic_loss_scaling(true);
  amp.set_incr_every_n_steps(checkCount(
      "amp.incr_every_n_steps", amp.has_incr_every_n_steps() ? amp.incr_every_n_steps() : 1000, 1));
  amp.set_decr_every_n_nan_or_inf(
      checkCount("amp.decr_every_n_nan_or_inf",
                 amp.has_decr_every_n_nan_or_inf() ? amp.decr_every_n_nan_or_inf() : 2, 1));
  double up = amp.has_incr_ratio() ? amp.incr_ratio() : 2;
  amp.set_incr_ratio(checkNumber("amp.incr_ratio", up, up > 1, "above 1"));
  double down = amp.has_decr_ratio() ? amp.decr_ratio() : 0.8;
  amp.set_decr_ratio(
      checkNumber("amp.decr_ratio", down, down > 0 && down < 1, "above 0 and below 1"));
}

void completeAmp(proto::Strategy &strategy) {
  proto::Amp &amp = *strategy.mutable_amp();
  amp.set_dtype(
      checkWord("amp dtype", amp.dtype().empty() ? "bf16" : amp.dtype(), {"bf16", "f16"}));
  amp.set_level(checkWord("amp level", amp.level().empty() ? "o1" : amp.level(), {"o1", "o2"}));
  completeLists(amp);
  const char *key = findScalingKey(amp);
  if (key != nullptr)
    requireOptimizer(quote(key), strategy);
  if (key != nullptr || (amp.dtype() == "f16" && strategy.has_optimizer()))
    completeScaling(amp);
}

} // namespace autopar
