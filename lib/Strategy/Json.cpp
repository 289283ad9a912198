// Both directions go by reflection, so a new key needs only its line in strategy.proto. Protocol
// Buffers' own JSON mapping would print 64-bit numbers as strings and let duplicate keys pass.

#include "Json.h"

#include "Keys.h"
#include "Support/JsonPlace.h"
#include "autopar/Support/ByteSize.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <cmath>
#include <set>

namespace autopar {

namespace pb = google::protobuf;
using Json = nlohmann::json;
using Field = pb::FieldDescriptor;

static void expect(bool holds, const std::string &path, const char *kind, const Json &value) {
  if (!holds)
    throw Error((path.empty() ? "a strategy" : quote(path)) + " must be " + kind + ", not " +
                (value.is_structured() ? std::string("an ") + value.type_name() : value.dump()));
}

/// People write large counts as 1e9, which JSON and Python take for a float.
static int64_t readInteger(const Json &json, const std::string &path) {
  expect(json.is_number() && std::trunc(json.get<double>()) == json.get<double>(), path,
         "a whole number", json);
  bool fits = json.is_number_float()
                  ? std::abs(json.get<double>()) < 0x1p63
                  : !json.is_number_unsigned() || json.get<uint64_t>() <= INT64_MAX;
  expect(fits, path, "a whole number below 2^63 in size", json);
  return json.get<int64_t>();
}

/// Whether the message only wraps a list, which cannot be a map's value by itself.
static bool isList(const pb::Message &message) {
  return message.GetDescriptor() == proto::Shares::descriptor();
}

static void readMessage(const Json &json, const std::string &path, pb::Message &message);

static void appendItem(const Json &json, const std::string &path, const Field *field,
                       pb::Message &message) {
  switch (field->cpp_type()) {
  case Field::CPPTYPE_STRING:
    expect(json.is_string(), path, "a string", json);
    return message.GetReflection()->AddString(&message, field, json.get<std::string>());
  case Field::CPPTYPE_DOUBLE:
    expect(json.is_number(), path, "a number", json);
    return message.GetReflection()->AddDouble(&message, field, json.get<double>());
  case Field::CPPTYPE_MESSAGE:
    return readMessage(json, path, *message.GetReflection()->AddMessage(&message, field));
  default:
    throw Error("key " + quote(path) + " has a type with no JSON form");
  }
}

static void readList(const Json &json, const std::string &path, const Field *field,
                     pb::Message &message) {
  if ((json.is_string() && field->cpp_type() == Field::CPPTYPE_STRING) ||
      (json.is_object() && field->cpp_type() == Field::CPPTYPE_MESSAGE))
    return appendItem(json, path, field, message);
  expect(json.is_array(), path, path == "target" ? "a string or a list" : "a list", json);
  for (size_t i = 0; i < json.size(); ++i)
    appendItem(json[i], path + "[" + std::to_string(i) + "]", field, message);
}

static void readField(const Json &json, const std::string &path, const Field *field,
                      pb::Message &message) {
  const pb::Reflection &reflection = *message.GetReflection();
  if (field->is_map()) {
    expect(json.is_object(), path, "an object", json);
    for (auto item = json.begin(); item != json.end(); ++item) {
      pb::Message &entry = *reflection.AddMessage(&message, field);
      entry.GetReflection()->SetString(&entry, field->message_type()->map_key(), item.key());
      readField(*item, path + "." + item.key(), field->message_type()->map_value(), entry);
    }
    return;
  }
  if (field->is_repeated())
    return readList(json, path, field, message);
  switch (field->cpp_type()) {
  case Field::CPPTYPE_BOOL:
    expect(json.is_boolean(), path, "true or false", json);
    return reflection.SetBool(&message, field, json.get<bool>());
  case Field::CPPTYPE_INT64:
    return reflection.SetInt64(&message, field,
                               json.is_string() && countsBytes(field->name())
                                   ? parseByteSize(json.get<std::string>(), quote(path))
                                   : readInteger(json, path));
  case Field::CPPTYPE_STRING:
    expect(json.is_string(), path, "a string", json);
    return reflection.SetString(&message, field, json.get<std::string>());
  case Field::CPPTYPE_DOUBLE:
    expect(json.is_number(), path, "a number", json);
    return reflection.SetDouble(&message, field, json.get<double>());
  case Field::CPPTYPE_UINT64:
    expect(json.is_number_unsigned(), path, "a whole number from 0 to 2^64 - 1", json);
    return reflection.SetUInt64(&message, field, json.get<uint64_t>());
  case Field::CPPTYPE_MESSAGE:
    return readMessage(json, path, *reflection.MutableMessage(&message, field));
  default:
    throw Error("key " + quote(path) + " has a type with no JSON form");
  }
}

static void readMessage(const Json &json, const std::string &path, pb::Message &message) {
  if (isList(message))
    return readList(json, path, message.GetDescriptor()->field(0), message);
  expect(json.is_object(), path, "an object", json);
  std::string prefix = path.empty() ? "" : path + ".";
  std::set<const Field *> seen;
  for (auto item = json.begin(); item != json.end(); ++item) {
    const Field *field = message.GetDescriptor()->FindFieldByName(toLower(trim(item.key())));
    if (!field)
      throw Error(describeUnknownKey(*message.GetDescriptor(), prefix, item.key()));
    if (!seen.insert(field).second)
      throw Error("key " + quote(prefix + item.key()) + " appears twice");
    if (!item->is_null())
      readField(*item, prefix + item.key(), field, message);
  }
}

proto::Strategy parseJsonStrategy(std::string_view text) {
  proto::Strategy strategy;
  readMessage(parseJson(text), "", strategy);
  return strategy;
}

static Json printList(const pb::Message &message, const Field *field, bool keepsEmptyLists) {
  const pb::Reflection &reflection = *message.GetReflection();
  Json json = Json::array();
  for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
    if (field->cpp_type() == Field::CPPTYPE_STRING)
      json.push_back(reflection.GetRepeatedString(message, field, i));
    else if (field->cpp_type() == Field::CPPTYPE_DOUBLE)
      json.push_back(reflection.GetRepeatedDouble(message, field, i));
    else if (field->cpp_type() == Field::CPPTYPE_INT64)
      json.push_back(reflection.GetRepeatedInt64(message, field, i));
    else if (field->cpp_type() == Field::CPPTYPE_MESSAGE)
      json.push_back(toJson(reflection.GetRepeatedMessage(message, field, i), keepsEmptyLists));
    else
      throw Error("key " + quote(field->name()) + " has a type with no JSON form");
  }
  return json;
}

static Json printField(const pb::Message &message, const Field *field, bool keepsEmptyLists) {
  const pb::Reflection &reflection = *message.GetReflection();
  if (field->is_map()) {
    Json json = Json::object();
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      const pb::Message &entry = reflection.GetRepeatedMessage(message, field, i);
      json[entry.GetReflection()->GetString(entry, field->message_type()->map_key())] =
          printField(entry, field->message_type()->map_value(), keepsEmptyLists);
    }
    return json;
  }
  // One target for all ranks is a plain string.
  if (field->name() == "target" && field->is_repeated() && reflection.FieldSize(message, field) < 2)
    return reflection.FieldSize(message, field) == 0
               ? ""
               : reflection.GetRepeatedString(message, field, 0);
  if (field->is_repeated())
    return printList(message, field, keepsEmptyLists);
  switch (field->cpp_type()) {
  case Field::CPPTYPE_BOOL:
    return reflection.GetBool(message, field);
  case Field::CPPTYPE_INT64:
    return reflection.GetInt64(message, field);
  case Field::CPPTYPE_STRING:
    return reflection.GetString(message, field);
  case Field::CPPTYPE_DOUBLE:
    return reflection.GetDouble(message, field);
  case Field::CPPTYPE_UINT64:
    return reflection.GetUInt64(message, field);
  case Field::CPPTYPE_MESSAGE:
    return toJson(reflection.GetMessage(message, field), keepsEmptyLists);
  default:
    throw Error("key " + quote(field->name()) + " has a type with no JSON form");
  }
}

Json toJson(const pb::Message &message, bool keepsEmptyLists) {
  if (isList(message))
    return printList(message, message.GetDescriptor()->field(0), keepsEmptyLists);
  Json json = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field *field = message.GetDescriptor()->field(i);
    // Without keys that travel there is no form of context parallelism, not even a default.
    bool isOptional = field->has_presence() || field->name() == "context_parallel";
    if (field->name() == "shares" && message.GetReflection()->FieldSize(message, field) == 0)
      continue;
    if (isOptional && !message.GetReflection()->HasField(message, field))
      continue;
    if (Json value = printField(message, field, keepsEmptyLists);
        keepsEmptyLists || !value.is_array() || !value.empty())
      json[std::string(field->name())] = std::move(value);
  }
  return json;
}

std::string printStrategy(const proto::Strategy &strategy) {
  return toJson(strategy).dump(-1, ' ', false, Json::error_handler_t::replace);
}

} // namespace autopar
