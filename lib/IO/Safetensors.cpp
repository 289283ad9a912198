#include "autopar/IO/Safetensors.h"

#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

// The format: a header's size as 8 bytes, the header in JSON, and the data. All is little-endian.
static_assert(std::endian::native == std::endian::little);

namespace autopar {
namespace {

using Json = nlohmann::json;

/// The limit that the format's reference reader sets.
constexpr uint64_t headerLimit = 100'000'000;
constexpr std::string_view metadataKey = "__metadata__";

struct TypeName {
  std::string_view name;
  DLDataType type;
};

constexpr auto typeNames = std::to_array<TypeName>({
    {"F64", {kDLFloat, 64, 1}},
    {"F32", {kDLFloat, 32, 1}},
    {"F16", {kDLFloat, 16, 1}},
    {"BF16", {kDLBfloat, 16, 1}},
    {"I64", {kDLInt, 64, 1}},
    {"I32", {kDLInt, 32, 1}},
    {"I16", {kDLInt, 16, 1}},
    {"I8", {kDLInt, 8, 1}},
    {"U64", {kDLUInt, 64, 1}},
    {"U32", {kDLUInt, 32, 1}},
    {"U16", {kDLUInt, 16, 1}},
    {"U8", {kDLUInt, 8, 1}},
    {"BOOL", {boolTypeCode, 8, 1}},
    {"C64", {kDLComplex, 64, 1}},
    {"F8_E4M3", {kDLFloat, 8, 1}},
    {"F8_E5M2", {kDLFloat, 8, 1}},
});

[[noreturn]] void refuseTensor(const std::string &name, const std::string &reason) {
  throw Error("tensor '" + name + "' " + reason);
}

DLDataType readType(const Json &entry, const std::string &name, UnknownTypes unknown) {
  auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string())
    refuseTensor(name, "has no dtype");
  const auto &text = field->get_ref<const std::string &>();
  for (const TypeName &candidate : typeNames)
    if (candidate.name == text)
      return candidate.type;
  if (unknown == UnknownTypes::Refuse)
    refuseTensor(name, "has the unknown dtype " + quote(text));
  return {kDLOpaqueHandle, 0, 1};
}

Shape readSizes(const Json &entry, const std::string &key, const std::string &name) {
  auto isSize = [](const Json &value) {
    return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
  };
  auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), isSize))
    refuseTensor(name, "has no list of sizes as its " + key);
  return field->get<Shape>();
}

/// Throws Error if the bytes, or those of a part of an empty tensor, cannot be counted.
int64_t countBytes(DLDataType type, std::span<const int64_t> shape, const std::string &name) {
  int64_t bytes = type.bits / 8;
  for (int64_t size : shape)
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      refuseTensor(name, "is too large");
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

} // namespace

SafetensorsFile::SafetensorsFile(const std::string &path, Links links, UnknownTypes unknown)
    : file(path, links) {
  withContext(path + ": not a valid safetensors file", [&] { parse(file.getBytes(), unknown); });
}

const NamedTensor *SafetensorsFile::find(std::string_view name) const {
  auto found = std::ranges::lower_bound(descriptions, name, {}, [](const auto &description) {
    return std::string_view(description.first);
  });
  return found != descriptions.end() && found->first == name
             ? &tensors[found - descriptions.begin()]
             : nullptr;
}

void SafetensorsFile::parse(std::string_view bytes, UnknownTypes unknown) {
  uint64_t headerSize = 0;
  if (bytes.size() < sizeof(headerSize))
    throw Error("it is truncated");
  std::memcpy(&headerSize, bytes.data(), sizeof(headerSize));
  bytes.remove_prefix(sizeof(headerSize));
  if (headerSize > headerLimit)
    throw Error("it does not start with a header's size");
  if (headerSize > bytes.size())
    throw Error("it is truncated within its header");
  Json header = Json::parse(bytes.substr(0, headerSize), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    throw Error("its header is not a JSON object");
  std::string_view data = bytes.substr(headerSize);

  // Tensors point into the descriptions, which therefore must not move.
  descriptions.reserve(header.size());
  std::vector<Interval> extents;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == metadataKey)
      continue;
    DLDataType type = readType(*entry, entry.key(), unknown);
    if (type.bits == 0)
      unknownTypes[entry.key()] = entry->at("dtype").get<std::string>();
    const auto &[name, shape] =
        descriptions.emplace_back(entry.key(), readSizes(*entry, "shape", entry.key()));
    Shape offsets = readSizes(*entry, "data_offsets", name);
    if (offsets.size() != 2 || offsets[1] < offsets[0] ||
        (type.bits > 0 && offsets[1] - offsets[0] != countBytes(type, shape, name)))
      refuseTensor(name, "has data_offsets that do not match its shape " + printShape(shape));
    if (offsets[1] > std::ssize(data))
      throw Error("it is truncated: tensor '" + name + "' ends after the file does");
    extents.push_back({offsets[0], offsets[1]});
    tensors.push_back({name.c_str(), makeTensor(data.data() + offsets[0], type, shape)});
  }

  std::ranges::sort(extents);
  int64_t covered = 0;
  for (Interval extent : extents)
    if (std::exchange(covered, extent.end) != extent.begin)
      throw Error("its tensors overlap or leave a gap at byte " + std::to_string(extent.begin) +
                  " of the data");
  if (covered != std::ssize(data))
    throw Error("it has bytes after its last tensor");
}

int64_t streamSafetensors(const std::string &path, std::span<const NamedTensor> tensors,
                          FunctionRef<const std::byte *(size_t, int64_t)> lend) {
  // The widest types go first, so that every tensor is aligned without gaps.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](size_t index) { return std::pair(-tensors[index].tensor.dtype.bits, index); });

  Json header;
  // `transformers` refuses a file without this.
  header[metadataKey]["format"] = "pt";
  std::vector<int64_t> sizes(tensors.size());
  int64_t end = 0;
  for (size_t index : order) {
    const DLTensor &tensor = tensors[index].tensor;
    std::string name = tensors[index].name;
    const auto *typeName = std::ranges::find_if(
        typeNames, [&](const TypeName &entry) { return isSameType(entry.type, tensor.dtype); });
    if (typeName == typeNames.end() || header.contains(name))
      throw Error("cannot write '" + path + "': tensor '" + name +
                  "' has an unsupported dtype or a name that is taken");
    sizes[index] = countBytes(tensor.dtype, getShape(tensor), name);
    header[name] = {{"dtype", typeName->name},
                    {"shape", Shape(tensor.shape, tensor.shape + tensor.ndim)},
                    {"data_offsets", {end, end + sizes[index]}}};
    end += sizes[index];
  }

  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  uint64_t headerSize = text.size();
  streamFile(path, [&](const Append &append) {
    append({reinterpret_cast<const char *>(&headerSize), sizeof(headerSize)});
    append(text);
    for (size_t index : order)
      append({reinterpret_cast<const char *>(lend(index, sizes[index])),
              static_cast<size_t>(sizes[index])});
  });
  return static_cast<int64_t>(sizeof(headerSize) + headerSize) + end;
}

void writeSafetensors(const std::string &path, std::span<const NamedTensor> tensors,
                      FunctionRef<void(size_t, std::byte *)> produce) {
  std::vector<std::byte> buffer;
  streamSafetensors(path, tensors, [&](size_t index, int64_t bytes) {
    // The buffer is emptied first, so that growing neither copies nor holds two tensors.
    if (std::ssize(buffer) < bytes) {
      buffer = std::vector<std::byte>();
      buffer.resize(bytes);
    }
    produce(index, buffer.data());
    return buffer.data();
  });
}

} // namespace autopar
