#include "autopar/Support/ByteSize.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <charconv>
#include <cmath>

namespace autopar {

int64_t parseByteSize(std::string_view text, const std::string &subject) {
  text = trim(text);
  // Integers are parsed as such, since a double would round the largest.
  if (std::optional<int64_t> count = parseInRange<int64_t>(text, INT64_MIN))
    return *count;

  const char *begin = text.data(), *end = begin + text.size();
  double number = 0;
  auto [rest, status] = std::from_chars(begin, end, number);
  std::string digits(begin, rest), unit = toLower(trim({rest, end}));
  double scale = unit.empty() || unit == "b" || unit == "bytes" ? 1 : NAN;
  constexpr std::string_view prefixes = "KMGTP";
  for (size_t i = 0; i < prefixes.size(); ++i) {
    std::string prefix = toLower(prefixes.substr(i, 1)), typed = digits + prefixes[i];
    if (unit == prefix && status == std::errc())
      throw Error(subject + " is " + quote(text) +
                  ", which may count in 1000s or in 1024s; write " + quote(typed + "B") + " or " +
                  quote(typed + "iB"));
    if (unit == prefix + "b")
      scale = std::pow(1000, i + 1);
    if (unit == prefix + "ib" || unit == prefix + "i")
      scale = std::pow(1024, i + 1);
  }
  double bytes = number * scale;
  if (status != std::errc() || std::isnan(bytes) || (scale == 1 && bytes != std::trunc(bytes)))
    throw Error(subject + " must be a whole number of bytes or a size such as '80GiB', not " +
                quote(text));
  if (std::abs(bytes) >= 0x1p63)
    throw Error(subject + " must be below 2^63 bytes, not " + quote(text));
  return std::llround(bytes);
}

} // namespace autopar
