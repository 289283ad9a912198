#ifndef AUTOPAR_LIB_STRATEGY_FLEET_FIELDS_H
#define AUTOPAR_LIB_STRATEGY_FLEET_FIELDS_H

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace autopar::fleet {

using Value = std::variant<bool, int64_t, double, std::string>;

/// A field of Fleet's DistributedStrategy. It is switched on if it differs from its default.
struct Field {
  enum class Shape : uint8_t {
    Scalar,
    List,
    /// A scalar that is written without quotes.
    Word,
    /// A message whose fields are all treated alike, so that they need not be known.
    Section
  };
  enum class Treatment : uint8_t { Translated, Warned, Refused };

  /// Its dotted name.
  std::string path;
  /// It also gives the type, which is all that it gives for a list.
  Value byDefault = false;
  Shape shape = Shape::Scalar;
  Treatment treatment = Treatment::Translated;
  /// Why it has no effect, or cannot be honoured.
  const char *reason = "";
};

/// The fields of Paddle 2.6 and 3.3, by their paths in lower case.
const std::map<std::string, Field> &getFields();

/// The reason for all that concerns parameter servers.
extern const char *const noServers;

} // namespace autopar::fleet

#endif // AUTOPAR_LIB_STRATEGY_FLEET_FIELDS_H
