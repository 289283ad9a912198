#include "autopar/IO/Npy.h"

#include "autopar/IO/HostTensor.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Scanner.h"

#include <algorithm>
#include <cstring>
#include <set>

// The format: a magic string, two version bytes, the header's size, the header as a Python dict,
// and the elements.

namespace autopar::run {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy's own limit.
constexpr size_t maxDimensions = 64;

/// The few Python literals that a header holds.
class HeaderScanner : public Scanner {
public:
  using Scanner::Scanner;

  void expect(std::string_view token) {
    if (!accept(token))
      fail(quote(token));
  }

  std::string_view readString() {
    char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    size_t end = rest.find(mark);
    // Messages cite keys and types, so longer strings and other characters are refused here.
    if (mark == '\0' || end > 32 ||
        !std::ranges::all_of(rest.substr(0, end), [](char c) { return c >= ' ' && c <= '~'; }))
      fail("a short string");
    std::string_view text = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    return text;
  }

  int64_t readSize() {
    std::optional<int64_t> size = acceptCount();
    if (!size)
      fail("a size");
    // Python 2 marks long integers.
    accept("L");
    return *size;
  }

  /// Items with commas between them, and perhaps after the last.
  template <typename Reader>
  void readList(std::string_view open, std::string_view close, const Reader &readItem) {
    expect(open);
    while (!accept(close)) {
      readItem();
      if (!accept(","))
        return expect(close);
    }
  }

private:
  [[noreturn]] static void fail(const std::string &expected) {
    throw Error("its header is malformed: expected " + expected);
  }
};

DLDataType parseType(std::string_view text) {
  std::string_view code = text;
  if (code.find_first_of("<>|=") == 0)
    code.remove_prefix(1);
  if (code.starts_with('O'))
    throw Error("it holds Python objects; save an array of numbers");
  for (std::string_view known :
       {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
    if (code != known)
      continue;
    if (text.starts_with('>') && code[1] != '1')
      throw Error("it is big-endian; save array.astype('<" + std::string(code) + "')");
    int kind = code[0] == 'b'   ? boolTypeCode
               : code[0] == 'i' ? int{kDLInt}
               : code[0] == 'u' ? int{kDLUInt}
                                : int{kDLFloat};
    return {static_cast<uint8_t>(kind), static_cast<uint8_t>(8 * (code[1] - '0')), 1};
  }
  throw Error("its type " + quote(text) +
              " is not a boolean, an integer or a float of 2 to 8 bytes");
}

Array parseHeader(std::string_view header) {
  Array array{};
  HeaderScanner scanner(header);
  std::set<std::string_view> keys;
  scanner.readList("{", "}", [&] {
    std::string_view key = scanner.readString();
    if (!keys.insert(key).second)
      throw Error("its header has " + quote(key) + " twice");
    scanner.expect(":");
    if (key == "descr") {
      if (scanner.accept("["))
        throw Error("it holds records; save each field as an array of its own");
      array.type = parseType(scanner.readString());
    } else if (key == "fortran_order") {
      if (scanner.accept("True"))
        throw Error("it is in Fortran order; save numpy.ascontiguousarray(array)");
      scanner.expect("False");
    } else if (key == "shape") {
      scanner.readList("(", ")", [&] {
        if (array.shape.size() == maxDimensions)
          throw Error("it has too many dimensions");
        array.shape.push_back(scanner.readSize());
      });
    } else {
      throw Error("its header has the unknown key " + quote(key));
    }
  });
  if (keys.size() != 3 || !scanner.isAtEnd())
    throw Error("its header must be a dict of 'descr', 'fortran_order' and 'shape'");
  return array;
}

std::span<const std::byte> take(std::span<const std::byte> &bytes, size_t count) {
  if (count > bytes.size())
    throw Error("it is truncated within its header");
  return std::exchange(bytes, bytes.subspan(count)).first(count);
}

} // namespace

bool isNpy(std::span<const std::byte> bytes) {
  return bytes.size() >= magic.size() && std::memcmp(bytes.data(), magic.data(), magic.size()) == 0;
}

Array parseNpy(std::span<const std::byte> bytes) {
  if (!isNpy(bytes))
    throw Error("it is not a .npy file");
  std::span<const std::byte> version = take(bytes, magic.size() + 2).last(2);
  auto major = static_cast<int>(version[0]), minor = static_cast<int>(version[1]);
  if (major < 1 || major > 3 || minor != 0)
    throw Error("it has version " + std::to_string(major) + "." + std::to_string(minor) +
                " of the .npy format; the known ones are 1.0, 2.0 and 3.0");
  size_t headerSize = 0;
  std::span<const std::byte> digits = take(bytes, major == 1 ? 2 : 4);
  for (size_t i = 0; i < digits.size(); ++i)
    headerSize |= static_cast<size_t>(digits[i]) << (8 * i);
  Array array =
      parseHeader({reinterpret_cast<const char *>(take(bytes, headerSize).data()), headerSize});

  // The rows of an empty array must be countable too.
  int64_t needed = array.type.bits / 8;
  for (int64_t size : array.shape)
    if (__builtin_mul_overflow(needed, std::max<int64_t>(size, 1), &needed))
      throw Error("its shape " + printShape(array.shape) + " is too large");
  if (std::ranges::count(array.shape, 0) > 0)
    needed = 0;
  if (needed != std::ssize(bytes))
    throw Error("its shape " + printShape(array.shape) + " takes " + std::to_string(needed) +
                " bytes, but " + std::to_string(bytes.size()) + " follow the header");
  array.data = bytes;
  return array;
}

} // namespace autopar::run
