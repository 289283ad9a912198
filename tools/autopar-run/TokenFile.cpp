#include "TokenFile.h"

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Support/Error.h"

#include <cstring>
#include <filesystem>
#include <map>

namespace autopar::run {
namespace {

using Bytes = std::span<const std::byte>;

constexpr std::string_view megatronMagic("MMIDIDX\0\0", 9);

Bytes getBytes(const MappedFile &file) { return std::as_bytes(std::span(file.getBytes())); }

template <typename T>
T readNumber(Bytes bytes, size_t offset) {
  T value = 0;
  if (offset + sizeof(T) > bytes.size())
    throw Error("it is truncated");
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

Array makeArray(DLDataType type, Bytes data) {
  return {type, {std::ssize(data) / (type.bits / 8)}, data};
}

Array readNpy(Bytes bytes) {
  Array array = parseNpy(bytes);
  if (array.shape.size() != 1 || (array.type.code != kDLInt && array.type.code != kDLUInt))
    throw Error("it holds " + getName(array.type) + " " + printShape(array.shape) +
                ", but tokens are integers in one dimension; for rows, use --samples");
  return array;
}

/// llm.c's header is 256 numbers of 32 bits: a magic one, a version, and the count of tokens.
std::optional<Array> readLlmC(Bytes bytes) {
  constexpr size_t headerBytes = 1024;
  constexpr int32_t gpt2 = 20240520, llama3 = 20240801, multipleChoice = 20240522;
  if (bytes.size() < 3 * sizeof(int32_t))
    return std::nullopt;
  auto magic = readNumber<int32_t>(bytes, 0), version = readNumber<int32_t>(bytes, 4);
  // The first two tokens of a flat u16 file may spell the magic number, but not a version too.
  if ((magic != gpt2 && magic != llama3 && magic != multipleChoice) || version < 0 ||
      version > UINT8_MAX)
    return std::nullopt;
  if (magic == multipleChoice)
    throw Error("it is llm.c's file of multiple-choice questions, not a stream of tokens");
  if (int known = magic == gpt2 ? 1 : 7; version != known)
    throw Error("its llm.c header has version " + std::to_string(version) + ", not " +
                std::to_string(known));
  DLDataType type = {kDLUInt, static_cast<uint8_t>(magic == gpt2 ? 16 : 32), 1};
  size_t count = readNumber<uint32_t>(bytes, 8), size = headerBytes + count * (type.bits / 8);
  if (bytes.size() != size)
    throw Error("its llm.c header announces " + std::to_string(count) + " " + getName(type) +
                " tokens, so " + std::to_string(size) + " bytes, but it has " +
                std::to_string(bytes.size()));
  return makeArray(type, bytes.subspan(headerBytes));
}

/// After the magic, Megatron's index has a version, a dtype's code, and the counts of sequences and
/// documents. Each sequence's length follows, and then each one's offset in bytes.
Array readMegatron(Bytes index, Bytes data) {
  constexpr size_t versionAt = 9, typeAt = 17, countAt = 18, lengthsAt = 34;
  static const std::map<int, DLDataType> types = {{1, {kDLUInt, 8, 1}}, {2, {kDLInt, 8, 1}},
                                                  {3, {kDLInt, 16, 1}}, {4, {kDLInt, 32, 1}},
                                                  {5, {kDLInt, 64, 1}}, {8, {kDLUInt, 16, 1}}};
  if (auto version = readNumber<uint64_t>(index, versionAt); version != 1)
    throw Error("it has version " + std::to_string(version) + ", not 1");
  int code = readNumber<uint8_t>(index, typeAt);
  if (!types.contains(code))
    throw Error("its dtype has the code " + std::to_string(code) + ", which is no integer's");
  DLDataType type = types.at(code);
  auto count = readNumber<uint64_t>(index, countAt);
  if (count > index.size())
    throw Error("it is truncated");
  uint64_t end = 0;
  if (count > 0)
    end = readNumber<uint64_t>(index, lengthsAt + 4 * count + 8 * (count - 1)) +
          uint64_t{readNumber<uint32_t>(index, lengthsAt + 4 * (count - 1))} * (type.bits / 8);
  if (end != data.size())
    throw Error("its sequences take " + std::to_string(end) + " bytes, but the .bin file has " +
                std::to_string(data.size()));
  return makeArray(type, data);
}

Array readFlat(Bytes bytes, std::optional<DLDataType> type) {
  if (!type)
    throw Error("it is not a .npy file, and has neither llm.c's header nor Megatron's .idx, so "
                "--token-type must give its type");
  if (std::ssize(bytes) % (type->bits / 8) != 0)
    throw Error("its " + std::to_string(bytes.size()) + " bytes are not a whole number of " +
                getName(*type) + " tokens; see --token-type");
  return makeArray(*type, bytes);
}

/// Other tools call their files .idx too.
bool isMegatronIndex(const std::string &path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) &&
         MappedFile(path).getBytes().starts_with(megatronMagic);
}

} // namespace

std::vector<std::string> listTokenFiles(const std::string &path) {
  std::string prefix = path;
  if (path.ends_with(".bin") || path.ends_with(".idx"))
    prefix.resize(path.rfind('.'));
  else if (std::error_code absent; std::filesystem::is_regular_file(path, absent))
    return {path};
  if (isMegatronIndex(prefix + ".idx"))
    return {prefix + ".bin", prefix + ".idx"};
  return {path};
}

TokenFile::TokenFile(const std::string &path, std::optional<DLDataType> type)
    : file(listTokenFiles(path).front()) {
  std::vector<std::string> paths = listTokenFiles(path);
  Bytes bytes = getBytes(file);
  withContext(paths.back(), [&] {
    if (paths.size() > 1)
      tokens = readMegatron(getBytes(MappedFile(paths.back())), bytes);
    else if (isNpy(bytes))
      tokens = readNpy(bytes);
    else if (std::optional<Array> found = readLlmC(bytes))
      tokens = *found;
    else
      tokens = readFlat(bytes, type);
    // Megatron's wide tokens have a sign and llm.c's have none, but an id reads the same in both.
    if (type && !isNpy(bytes) && type->bits == tokens.type.bits)
      tokens.type = *type;
    if (type && !isSameType(*type, tokens.type))
      throw Error("it holds " + getName(tokens.type) + ", but --token-type is " + getName(*type));
  });
}

} // namespace autopar::run
