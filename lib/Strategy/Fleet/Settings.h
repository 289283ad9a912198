#ifndef AUTOPAR_LIB_STRATEGY_FLEET_SETTINGS_H
#define AUTOPAR_LIB_STRATEGY_FLEET_SETTINGS_H

#include "Fields.h"

#include <climits>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

namespace autopar::fleet {

/// A field that a file gives.
struct Entry {
  /// Within a section this may be the section, and then there are no values.
  const Field *field = nullptr;
  int line = 0;
  std::vector<Value> values;
};
using Entries = std::map<std::string, Entry>;

/// Whether the text's first field is Fleet's. Those that autopar has too are switches in Fleet, and
/// messages in autopar.
bool startsLikeFleet(std::string_view text);
/// Reads Protocol Buffers text, and checks names and types. Throws Error, naming the line.
Entries parseEntries(std::string_view text);

/// A file's fields, and what there is to say about those that are not translated.
class Settings {
public:
  /// Gives each field that is never translated its treatment.
  explicit Settings(Entries entries);

  bool has(const std::string &path) const { return entries.contains(path); }
  /// Whether the field is given, and differs from its default.
  bool isOn(const std::string &path) const;

  template <typename Type>
  Type get(const std::string &path) const {
    return std::get<Type>(getValue(path));
  }
  template <typename Type>
  std::vector<Type> getList(const std::string &path) const {
    std::vector<Type> list;
    if (has(path))
      for (const Value &value : entries.at(path).values)
        list.push_back(std::get<Type>(value));
    return list;
  }
  /// Throws Error if the number is out of range.
  int64_t getCount(const std::string &path, int64_t lowest, int64_t highest = INT32_MAX) const;
  /// Puts those of the message's fields that are given into `keys`, under their own names.
  void copy(const std::string &message, std::initializer_list<const char *> names,
            nlohmann::json &keys) const;
  /// Whether the switch is on. If not, its `_configs` get a warning.
  bool isEnabled(const std::string &name);

  /// These name the field, or each field of the message, if it is switched on.
  void warn(const std::string &path, const std::string &reason) { note(warned, path, reason); }
  void refuse(const std::string &path, const std::string &reason) { note(refused, path, reason); }
  /// For a field whose value contradicts another's, or has no meaning. Throws Error.
  [[noreturn]] void fail(const std::string &path, const std::string &text) const;

  /// Throws Error if any field was refused, and names all.
  void checkRefusals() const;
  std::vector<std::string> getWarnings() const;

private:
  /// For each path, the first reason that was given.
  using Notes = std::map<std::string, std::string>;

  const Value &getValue(const std::string &path) const;
  void note(Notes &notes, const std::string &path, const std::string &reason) const;
  /// One sentence for each reason, in the file's order.
  std::vector<std::string> describe(const Notes &notes, const char *ofOne,
                                    const char *ofSeveral) const;

  Entries entries;
  Notes warned, refused;
};

// Each of these adds some of a strategy's keys. They throw Error.

void translateParallelism(Settings &settings, std::optional<int64_t> numRanks,
                          nlohmann::json &strategy);
void translateAmp(Settings &settings, nlohmann::json &strategy);
/// It relies on the two above.
void translateTraining(Settings &settings, nlohmann::json &strategy);

} // namespace autopar::fleet

#endif // AUTOPAR_LIB_STRATEGY_FLEET_SETTINGS_H
