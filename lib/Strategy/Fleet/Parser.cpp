// Protocol Buffers' own parser needs every message's full schema, or else drops unknown fields
// without naming them. So this one stands on its tokenizer.

#include "Settings.h"

#include "autopar/Strategy/StrategyFile.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "autopar/strategy.pb.h"

#include <cfloat>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

namespace autopar::fleet {
namespace {

using google::protobuf::io::Tokenizer;

const Field *findField(const std::string &path) {
  auto found = getFields().find(toLower(path));
  return found == getFields().end() ? nullptr : &found->second;
}

/// Whether some known field lies in a message of this path.
bool isMessage(const std::string &path) {
  std::string prefix = toLower(path) + ".";
  auto next = getFields().lower_bound(prefix);
  return next != getFields().end() && next->first.starts_with(prefix);
}

bool isOwnKey(const std::string &name) {
  return proto::Strategy::descriptor()->FindFieldByName(toLower(name)) != nullptr;
}

std::string describeUnknownField(const std::string &prefix, const std::string &name) {
  if (prefix.empty() && isOwnKey(name))
    return quote(name) + " is a key of autopar's, but this is read as a file of Fleet's, in which "
                         "'amp' and the like are switches; keep the two kinds apart";
  std::vector<std::string> names;
  for (const auto &[key, field] : getFields())
    if (key.starts_with(prefix))
      names.push_back(
          field.path.substr(prefix.size(), field.path.find('.', prefix.size()) - prefix.size()));
  return "unknown field " + quote(prefix + name) + " in Fleet's strategy" + suggest(name, names);
}

/// Fleet's numbers are f32, so 0.8 may be written as 0.800000011920929.
double shorten(float number) {
  char digits[32];
  double result = 0;
  std::from_chars(digits, std::to_chars(digits, std::end(digits), number).ptr, result);
  return result;
}

class Parser : google::protobuf::io::ErrorCollector {
public:
  explicit Parser(std::string_view text) : stream(text.data(), static_cast<int>(text.size())) {
    tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
    tokens.set_allow_f_after_float(true);
    tokens.Next();
  }

  bool startsLikeFleet() {
    std::string name = token.text;
    if (token.type != Tokenizer::TYPE_IDENTIFIER || !(findField(name) || isMessage(name)))
      return false;
    tokens.Next();
    return !isOwnKey(name) ||
           (token.text == ":" && tokens.Next() && token.type != Tokenizer::TYPE_SYMBOL);
  }

  Entries parse() {
    if (token.text == "{" || token.text == "[")
      fail("this is JSON, but Fleet's save_to_prototxt writes Protocol Buffers text");
    while (token.type != Tokenizer::TYPE_END)
      parseField("", nullptr);
    if (!error.empty())
      throw Error(error);
    return std::move(entries);
  }

private:
  void AddError(int line, google::protobuf::io::ColumnNumber, const std::string &text) override {
    if (error.empty())
      error = "line " + std::to_string(line + 1) + ": " + text;
  }

  [[noreturn]] void fail(const std::string &text) {
    AddError(token.line, 0, text);
    throw Error(error);
  }

  [[noreturn]] void failExpecting(const std::string &wanted) {
    bool isAtEnd = token.type == Tokenizer::TYPE_END;
    fail(wanted + ", not " + (isAtEnd ? "the end of the file" : quote(token.text.substr(0, 64))));
  }

  bool accept(const char *symbol) {
    bool isThere = token.text == symbol;
    if (isThere)
      tokens.Next();
    return isThere;
  }

  /// The limit on a path's length also bounds the recursion.
  void parseField(const std::string &prefix, const Field *section) {
    if (token.type != Tokenizer::TYPE_IDENTIFIER)
      failExpecting(prefix.empty() ? "expected a field's name" : "expected a field's name or '}'");
    std::string path = prefix + toLower(token.text);
    if (path.size() > maxFleetPath)
      fail("a field's dotted name is longer than the limit of " + std::to_string(maxFleetPath) +
           " characters");
    const Field *field = findField(path);
    if (!field && !section && !isMessage(path))
      fail(describeUnknownField(prefix, token.text));
    bool isLeaf = field && field->shape != Field::Shape::Section;
    Entry entry{isLeaf ? field : section, token.line + 1};
    std::string name = isLeaf ? field->path : prefix + token.text;
    tokens.Next();
    bool hasColon = accept(":");

    if (const char *end = isLeaf ? nullptr : accept("{") ? "}" : accept("<") ? ">" : nullptr) {
      while (!accept(end))
        parseField(path + ".", field ? field : section);
    } else if (!entry.field || (field && !isLeaf)) {
      failExpecting(quote(name) + " is a message, and so starts with '{'");
    } else if (!hasColon) {
      failExpecting("expected ':' and a value after " + quote(name));
    } else {
      parseValues(name, entries.try_emplace(name, std::move(entry)).first->second);
    }
    if (!accept(","))
      accept(";");
  }

  void parseValues(const std::string &name, Entry &entry) {
    const Field &field = *entry.field;
    bool mayRepeat = field.shape == Field::Shape::List || field.shape == Field::Shape::Section;
    if (!mayRepeat && !entry.values.empty())
      fail(quote(name) + " appears twice");
    bool isList = mayRepeat && accept("[");
    if (isList && accept("]"))
      return;
    do {
      if (field.shape == Field::Shape::Section)
        skipValue(name);
      else
        entry.values.push_back(parseValue(field));
    } while (isList && accept(","));
    if (isList && !accept("]"))
      failExpecting("expected ',' or ']' in " + quote(name));
  }

  void skipValue(const std::string &name) {
    accept("-");
    if (token.type == Tokenizer::TYPE_STRING)
      return static_cast<void>(parseString());
    if (token.type == Tokenizer::TYPE_SYMBOL || token.type == Tokenizer::TYPE_END)
      failExpecting("expected the value of " + quote(name));
    tokens.Next();
  }

  std::string parseString() {
    std::string text;
    for (; token.type == Tokenizer::TYPE_STRING; tokens.Next())
      Tokenizer::ParseStringAppend(token.text, &text);
    return text;
  }

  Value parseValue(const Field &field) {
    auto expect = [&](bool holds, const char *kind) {
      if (!holds || !error.empty())
        failExpecting(quote(field.path) + " must be " + kind);
    };
    Value value;
    if (field.shape == Field::Shape::Word) {
      expect(token.type == Tokenizer::TYPE_IDENTIFIER, "a word");
      value = token.text;
    } else if (std::holds_alternative<std::string>(field.byDefault)) {
      expect(token.type == Tokenizer::TYPE_STRING, "a string in quotes");
      return parseString();
    } else if (std::holds_alternative<bool>(field.byDefault)) {
      std::string word = toLower(token.text);
      bool isTrue = word == "true" || word == "t" || word == "1";
      expect(isTrue || word == "false" || word == "f" || word == "0", "true or false");
      value = isTrue;
    } else if (int sign = accept("-") ? -1 : 1; std::holds_alternative<double>(field.byDefault)) {
      bool isDecimal = token.type == Tokenizer::TYPE_FLOAT ||
                       (token.type == Tokenizer::TYPE_INTEGER && !token.text.starts_with('0')) ||
                       token.text == "0";
      expect(isDecimal, "a finite decimal number");
      double number = Tokenizer::ParseFloat(token.text);
      expect(number <= FLT_MAX, "a number that fits in f32");
      value = shorten(static_cast<float>(sign * number));
    } else {
      uint64_t number = 0;
      expect(token.type == Tokenizer::TYPE_INTEGER &&
                 Tokenizer::ParseInteger(token.text, INT32_MAX, &number),
             "a whole number below 2^31 in size");
      value = sign * static_cast<int64_t>(number);
    }
    tokens.Next();
    return value;
  }

  /// The tokenizer's first error, or else the parser's.
  std::string error;
  google::protobuf::io::ArrayInputStream stream;
  Tokenizer tokens{&stream, this};
  const Tokenizer::Token &token = tokens.current();
  Entries entries;
};

} // namespace

bool startsLikeFleet(std::string_view text) { return Parser(text).startsLikeFleet(); }

Entries parseEntries(std::string_view text) { return Parser(text).parse(); }

} // namespace autopar::fleet
