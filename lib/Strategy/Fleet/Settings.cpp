#include "Settings.h"

#include "Strategy/Keys.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace autopar::fleet {

/// The most fields that one sentence names.
static constexpr size_t mostNames = 64;

Settings::Settings(Entries given) : entries(std::move(given)) {
  for (const auto &[path, entry] : entries)
    if (entry.field->treatment != Field::Treatment::Translated && isOn(path))
      (entry.field->treatment == Field::Treatment::Warned ? warned : refused)[path] =
          entry.field->reason;
}

bool Settings::isOn(const std::string &path) const {
  if (!has(path))
    return false;
  const auto &[field, line, values] = entries.at(path);
  if (field->shape == Field::Shape::Section)
    return true;
  return field->shape == Field::Shape::List ? !values.empty() : values[0] != field->byDefault;
}

const Value &Settings::getValue(const std::string &path) const {
  return has(path) ? entries.at(path).values.at(0) : getFields().at(toLower(path)).byDefault;
}

int64_t Settings::getCount(const std::string &path, int64_t lowest, int64_t highest) const {
  if (!has(path))
    return get<int64_t>(path);
  return withContext("line " + std::to_string(entries.at(path).line),
                     [&] { return checkCount(path, get<int64_t>(path), lowest, highest); });
}

void Settings::copy(const std::string &message, std::initializer_list<const char *> names,
                    nlohmann::json &keys) const {
  if (keys.is_null())
    keys = nlohmann::json::object();
  for (const char *name : names)
    if (std::string path = message + "." + name; has(path))
      std::visit([&](const auto &value) { keys[name] = value; }, getValue(path));
}

bool Settings::isEnabled(const std::string &name) {
  if (!isOn(name))
    warn(name + "_configs", quote(name) + " is off");
  return isOn(name);
}

void Settings::note(Notes &notes, const std::string &path, const std::string &reason) const {
  if (isOn(path))
    notes.try_emplace(path, reason);
  for (auto entry = entries.lower_bound(path + ".");
       entry != entries.end() && entry->first.starts_with(path + "."); ++entry)
    if (isOn(entry->first))
      notes.try_emplace(entry->first, reason);
}

void Settings::fail(const std::string &path, const std::string &text) const {
  std::string place = has(path) ? "line " + std::to_string(entries.at(path).line) + ": " : "";
  throw Error(place + quote(path) + " " + text);
}

std::vector<std::string> Settings::describe(const Notes &notes, const char *ofOne,
                                            const char *ofSeveral) const {
  std::vector<std::pair<int, std::string>> fields;
  for (const auto &[path, reason] : notes)
    fields.emplace_back(entries.at(path).line, path);
  std::ranges::sort(fields);
  std::vector<std::string> reasons, sentences;
  std::map<std::string, std::vector<std::string>> names;
  for (const auto &[line, path] : fields) {
    std::vector<std::string> &own = names[notes.at(path)];
    if (own.empty())
      reasons.push_back(notes.at(path));
    own.push_back(quote(path) + " (line " + std::to_string(line) + ")");
  }
  for (const std::string &reason : reasons) {
    std::vector<std::string> &own = names[reason];
    size_t count = own.size();
    own.resize(std::min(count, mostNames));
    sentences.push_back(
        joinWith(own, ", ") +
        (count > mostNames ? " and " + std::to_string(count - mostNames) + " more " : " ") +
        (count == 1 ? ofOne : ofSeveral) + ": " + reason);
  }
  return sentences;
}

void Settings::checkRefusals() const {
  if (!refused.empty())
    throw Error(joinWith(describe(refused, "cannot be honoured", "cannot be honoured"), "\n"));
}

std::vector<std::string> Settings::getWarnings() const {
  return describe(warned, "has no effect", "have no effect");
}

} // namespace autopar::fleet
