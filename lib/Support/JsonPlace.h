#ifndef AUTOPAR_LIB_SUPPORT_JSONPLACE_H
#define AUTOPAR_LIB_SUPPORT_JSONPLACE_H

#include "JsonText.h"

#include <optional>

namespace autopar {

/// A value in a file that people write, and the keys that lead to it. It may be absent. Whatever
/// is not as asked for throws an Error that names the place.
class JsonPlace {
public:
  explicit JsonPlace(const nlohmann::json &root) : value(&root) {}

  bool isPresent() const { return value != nullptr && !value->is_null(); }
  bool isList() const { return isPresent() && value->is_array(); }
  bool isString() const { return isPresent() && value->is_string(); }
  /// Keys match in any letter case.
  JsonPlace operator[](std::string_view key) const;
  std::vector<std::string> getKeys() const;
  /// Refuses a key that looks like a misspelling of one that is `used`. Any other is ignored.
  void checkSpelling(const std::vector<std::string> &used) const;
  /// The list's items, or none if it is absent.
  std::vector<JsonPlace> getItems() const;

  /// The text of a string or a number.
  std::string getText(std::string_view otherwise = "") const;
  /// The number, which must be finite and not negative. It may be written as a string.
  std::optional<double> findNumber() const;
  /// Without `otherwise` it must be present. If there is one, 0 counts as absent.
  double getPositive(std::optional<double> otherwise = std::nullopt) const;
  /// Like getPositive, in units of `unit` bytes, unless it is a size such as "80GiB".
  double getBytes(double unit) const;
  int64_t getCount(int64_t lowest, int64_t highest) const;

  [[noreturn]] void fail(const std::string &message) const;

private:
  JsonPlace(const nlohmann::json *value, std::string path) : value(value), path(std::move(path)) {}
  [[noreturn]] void expected(const std::string &kind) const;

  const nlohmann::json *value;
  std::string path;
};

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_JSONPLACE_H
