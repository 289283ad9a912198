#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <cstdint>
#include <iconv.h>

namespace autopar {

using namespace std::literals;

static std::string convert(std::string bytes, const char *encoding) {
  std::string text(2 * bytes.size(), '\0');
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw Error("this system cannot read "s + encoding + "; save the file as UTF-8");
  char *source = bytes.data(), *target = text.data();
  size_t unread = bytes.size(), room = text.size();
  iconv(converter, &source, &unread, &target, &room);
  iconv_close(converter);
  if (unread > 0)
    throw Error("its byte-order mark says "s + encoding + ", but byte " +
                std::to_string(bytes.size() - unread) + " starts no character of that");
  text.resize(text.size() - room);
  return text;
}

std::string decodeText(std::string_view bytes) {
  std::string text(bytes);
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv))
    text = convert(std::move(text), "UTF-32");
  else if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    text = convert(std::move(text), "UTF-16");
  else if (constexpr std::string_view mark = "\xEF\xBB\xBF"; bytes.starts_with(mark))
    text.erase(0, mark.size());
  if (text.find('\0') != std::string::npos)
    throw Error("this file is binary, or UTF-16 with no byte-order mark; save it as UTF-8 text");
  // A comment ends only at a line feed, so a lone carriage return would hide all that follows.
  for (size_t i = 0; i < text.size(); ++i)
    if (text[i] == '\r' && text[i + 1] != '\n')
      text[i] = '\n';
  return text;
}

} // namespace autopar
