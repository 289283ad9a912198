#include "Keys.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace autopar {

double checkNumber(const std::string &key, double value, bool isInRange, const char *range) {
  if (isInRange && std::isfinite(value))
    return value;
  char digits[32];
  char *end = std::to_chars(digits, std::end(digits), value).ptr;
  throw Error(quote(key) + " must be a finite number " + range + ", not " +
              std::string(digits, end));
}

int64_t checkCount(const std::string &key, int64_t value, int64_t lowest, int64_t highest) {
  if (value >= lowest && value <= highest)
    return value;
  std::string range = highest == INT64_MAX
                          ? "of at least " + std::to_string(lowest)
                          : "from " + std::to_string(lowest) + " to " + std::to_string(highest);
  throw Error(quote(key) + " must be a whole number " + range + ", not " + std::to_string(value));
}

void checkNames(const std::string &key,
                const google::protobuf::RepeatedPtrField<std::string> &names) {
  for (const std::string &name : names)
    if (trim(name).empty())
      throw Error(quote(key) + " has an empty entry");
}

void requireOptimizer(const std::string &option, const proto::Strategy &strategy) {
  if (!strategy.has_optimizer())
    throw Error(option + " applies only to training, but the strategy has no 'optimizer'");
}

Axis requireReplicas(const std::string &key, const Mesh &mesh) {
  for (AxisRole role : {AxisRole::Sharding, AxisRole::Data})
    if (std::optional<Axis> axis = mesh.findAxis(role))
      return *axis;
  throw Error(quote(key) + " needs a 'dp' or 'sharding' axis, but " +
              (mesh.getNumAxes() == 0 ? "the strategy has no 'mesh'"
                                      : "mesh " + quote(mesh.str()) + " has neither"));
}

} // namespace autopar
