#include "Keys.h"

#include "autopar/Support/ByteSize.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Limits.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>
#include <optional>
#include <set>
#include <utility>

namespace autopar {

namespace pb = google::protobuf;

bool countsBytes(std::string_view key) { return key == "memory_limit" || key.ends_with("_bytes"); }

std::string describeUnknownKey(const pb::Descriptor &message, const std::string &prefix,
                               const std::string &key) {
  std::string path = prefix + key;
  if (key == "reduce_after" || key == "no_scale")
    return "key " + quote(path) +
           " has no meaning in autopar: the loss's own mean does the scaling, so for unscaled "
           "gradients let the loss be a sum";
  std::vector<std::string> names;
  names.reserve(message.field_count());
  for (int i = 0; i < message.field_count(); ++i)
    names.emplace_back(message.field(i)->name());
  return "unknown key " + quote(path) + suggest(key, names);
}

/// The place of the message named `name` within `message`.
static std::optional<std::string> findPrefix(const pb::Descriptor &message, std::string_view name) {
  if (message.full_name() == name)
    return "";
  for (int i = 0; i < message.field_count(); ++i)
    if (const pb::Descriptor *nested = message.field(i)->message_type();
        nested && nested != &message)
      if (std::optional<std::string> prefix = findPrefix(*nested, name))
        return std::string(message.field(i)->name()) + "." + *prefix;
  return std::nullopt;
}

/// The parser tells of an unknown field only in words: `Message type "T" has no field named "f".`
static std::string rephrase(const std::string &message) {
  std::vector<std::string_view> pieces = split(message, '"');
  if (pieces.size() != 5 || pieces[2] != "has no field named")
    return message;
  const pb::Descriptor &root = *proto::Strategy::descriptor();
  const pb::Descriptor *type = root.file()->pool()->FindMessageTypeByName(std::string(pieces[1]));
  if (!type)
    return message;
  return describeUnknownKey(*type, findPrefix(root, pieces[1]).value_or(""),
                            std::string(pieces[3]));
}

namespace {
struct FirstError : pb::io::ErrorCollector {
  void AddError(int line, pb::io::ColumnNumber, const std::string &message) override {
    if (text.empty())
      text = "line " + std::to_string(line + 1) + ": " + rephrase(message);
  }

  std::string text;
};
} // namespace

/// Whether a word after a number is meant as its unit, and is not the next key.
static bool isUnit(const std::string &word) {
  std::string lower = toLower(word);
  return lower == "bytes" ||
         (lower.size() <= 3 && lower.find_first_not_of("kmgtpib") == std::string::npos);
}

/// Replaces each size, such as `80GiB` or `"1.5 GB"`, by its number of bytes, since Protocol
/// Buffers' parser has no hook for a field's value. Tokens stay on their lines, and identifiers
/// become lower case.
static std::string expandSizes(std::string_view text) {
  using Tokenizer = pb::io::Tokenizer;
  FirstError error;
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&stream, &error);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  tokens.set_require_space_after_number(false);
  const Tokenizer::Token &next = tokens.current();
  std::string result, key;
  int line = 0;
  for (tokens.Next(); next.type != Tokenizer::TYPE_END && error.text.empty();) {
    Tokenizer::Token token = next;
    tokens.Next();
    result.append(token.line - std::exchange(line, token.line), '\n') += ' ';
    if (token.type == Tokenizer::TYPE_IDENTIFIER) {
      token.text = toLower(token.text);
    } else if (token.type != Tokenizer::TYPE_SYMBOL && countsBytes(key)) {
      std::string size = token.text;
      if (token.type == Tokenizer::TYPE_STRING) {
        Tokenizer::ParseString(token.text, &size);
      } else if (next.type == Tokenizer::TYPE_IDENTIFIER && next.line == line &&
                 isUnit(next.text)) {
        size += next.text;
        tokens.Next();
      }
      if (token.type != Tokenizer::TYPE_INTEGER || size != token.text)
        token.text = std::to_string(
            parseByteSize(size, "line " + std::to_string(line + 1) + ": " + quote(key)));
    }
    if (token.text != ":")
      key = token.type == Tokenizer::TYPE_IDENTIFIER ? token.text : "";
    result += token.text;
  }
  if (!error.text.empty())
    throw Error(error.text);
  return result;
}

/// Until its first use as a map, reflection still shows every entry that the parser added.
static void refuseRepeatedPatterns(const proto::Strategy &strategy) {
  const pb::Reflection &reflection = *proto::Strategy::GetReflection();
  const pb::FieldDescriptor *field =
      proto::Strategy::descriptor()->FindFieldByNumber(proto::Strategy::kLayoutsFieldNumber);
  std::set<std::string> patterns;
  for (int i = 0; i < reflection.FieldSize(strategy, field); ++i) {
    const pb::Message &entry = reflection.GetRepeatedMessage(strategy, field, i);
    std::string pattern = entry.GetReflection()->GetString(entry, field->message_type()->map_key());
    if (!patterns.insert(pattern).second)
      throw Error("key " + quote("layouts." + pattern) + " appears twice");
  }
}

proto::Strategy parseTextStrategy(std::string_view text) {
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(maxJsonDepth);
  proto::Strategy strategy;
  if (!parser.ParseFromString(expandSizes(text), &strategy) || !error.text.empty())
    throw Error(error.text);
  refuseRepeatedPatterns(strategy);
  return strategy;
}

} // namespace autopar
