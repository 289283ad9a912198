#ifndef AUTOPAR_SUPPORT_SCANNER_H
#define AUTOPAR_SUPPORT_SCANNER_H

#include "autopar/Support/Text.h"

#include <charconv>
#include <cstdint>
#include <optional>

namespace autopar {

/// The base of a parser: takes tokens from the start of a text, with any white space between them.
class Scanner {
public:
  explicit Scanner(std::string_view text) : rest(text) {}

  bool isAtEnd() const { return trim(rest).empty(); }

  /// Takes `token` if it is next.
  bool accept(std::string_view token) {
    rest = trim(rest);
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  /// Takes a number from 0 to 2^63 - 1 if one is next.
  std::optional<int64_t> acceptCount() {
    rest = trim(rest);
    int64_t value = 0;
    auto [end, status] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (status != std::errc() || value < 0)
      return std::nullopt;
    rest.remove_prefix(end - rest.data());
    return value;
  }

protected:
  std::string_view rest;
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_SCANNER_H
