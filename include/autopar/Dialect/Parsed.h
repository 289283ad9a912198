#ifndef AUTOPAR_DIALECT_PARSED_H
#define AUTOPAR_DIALECT_PARSED_H

#include "autopar/Pipeline/Actions.h"
#include "autopar/Sharding/Layout.h"
#include "autopar/strategy.pb.h"
#include "llvm/ADT/Hashing.h"

namespace autopar::dist {

/// The value of an attribute, with the text that spells and identifies it.
template <typename Value>
struct Parsed {
  /// Throws Error.
  static Parsed parse(std::string_view text);

  bool operator==(const Parsed &other) const { return text == other.text; }
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM finds it by this name.
  friend llvm::hash_code hash_value(const Parsed &parsed) { return llvm::hash_value(parsed.text); }

  std::string text;
  Value value;
};

template <>
Parsed<Mesh> Parsed<Mesh>::parse(std::string_view text);
template <>
Parsed<NamedLayout> Parsed<NamedLayout>::parse(std::string_view text);
template <>
Parsed<proto::Strategy> Parsed<proto::Strategy>::parse(std::string_view text);
template <>
Parsed<std::vector<Action>> Parsed<std::vector<Action>>::parse(std::string_view text);

} // namespace autopar::dist

#endif // AUTOPAR_DIALECT_PARSED_H
