#include "Manifest.h"

#include "Executable/Upgrade.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

namespace autopar::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr std::string_view formatName = "autopar checkpoint";
constexpr size_t mostDimensions = 64;

template <typename Value>
using Word = std::pair<std::string_view, Value>;

// The format spells these itself, so that no renaming elsewhere can change it.
constexpr auto roleWords =
    std::to_array<Word<proto::Tensor::Role>>({{"parameter", proto::Tensor::PARAMETER},
                                              {"buffer", proto::Tensor::BUFFER},
                                              {"constant", proto::Tensor::CONSTANT},
                                              {"optimizer", proto::Tensor::OPTIMIZER},
                                              {"counter", proto::Tensor::COUNTER}});
constexpr auto typeWords = std::to_array<Word<proto::DType>>({{"f32", proto::F32},
                                                              {"f64", proto::F64},
                                                              {"f16", proto::F16},
                                                              {"bf16", proto::BF16},
                                                              {"i8", proto::I8},
                                                              {"i16", proto::I16},
                                                              {"i32", proto::I32},
                                                              {"i64", proto::I64},
                                                              {"u8", proto::U8},
                                                              {"u16", proto::U16},
                                                              {"u32", proto::U32},
                                                              {"u64", proto::U64},
                                                              {"bool", proto::BOOL}});
constexpr auto rowsWords =
    std::to_array<Word<Rows>>({{"terms", Rows::PartialSums}, {"copies", Rows::Copies}});

template <typename Words, typename Value>
std::string spell(const Words &words, Value value) {
  for (const auto &[word, meaning] : words)
    if (meaning == value)
      return '"' + std::string(word) + '"';
  throw Error("the state has a tensor of a kind that checkpoints do not hold");
}

template <typename Words>
auto readWord(const Words &words, const Json &value) {
  const auto &text = value.get_ref<const std::string &>();
  for (const auto &[word, meaning] : words)
    if (word == text)
      return meaning;
  throw Error(quote(text) + " is unknown");
}

std::string printChecksum(uint64_t checksum) {
  std::string digits(16, '0');
  for (size_t i = digits.size(); i-- > 0; checksum /= 16)
    digits[i] = "0123456789abcdef"[checksum % 16];
  return '"' + digits + '"';
}

/// The last lines of a manifest, which vouch for all before them.
std::string printSeal(std::string_view body) {
  return " \"xxh3\": " + printChecksum(hashBytes(body.data(), body.size())) + "\n}\n";
}

std::string print(const Json &value) { return value.dump(); }

std::string printPiece(const Piece &piece) {
  Json box = Json::array();
  for (const std::vector<Interval> &dim : piece.box.dims) {
    box.push_back(Json::array());
    for (Interval interval : dim)
      box.back().push_back(Shape{interval.begin, interval.end});
  }
  return "{\"box\": " + print(box) + ", \"file\": " + print(piece.file) +
         ", \"key\": " + print(piece.key) + ", \"xxh3\": " + printChecksum(piece.checksum) + "}";
}

std::string printTensor(const StoredTensor &tensor) {
  std::string text =
      "{\"names\": " + print(tensor.names) + ", \"role\": " + spell(roleWords, tensor.role) +
      ", \"dtype\": " + spell(typeWords, tensor.dtype) + ", \"shape\": " + print(tensor.shape);
  if (tensor.slot != proto::Tensor::NO_SLOT)
    text += ", \"slot\": " + spell(slotWords, tensor.slot) + ", \"owner\": " + print(tensor.owner);
  if (tensor.rows != Rows::None)
    text += ", \"rows\": " + spell(rowsWords, tensor.rows);
  text += ", \"pieces\": [";
  for (const Piece &piece : tensor.pieces)
    text += (&piece == tensor.pieces.data() ? "\n   " : ",\n   ") + printPiece(piece);
  return text + "]}";
}

int64_t readSize(const Json &value) {
  if (!value.is_number_unsigned() || !std::in_range<int64_t>(value.get<uint64_t>()))
    throw Error("a size or an index is not a whole number from 0 to 2^63 - 1");
  return value.get<int64_t>();
}

const Json::array_t &readList(const Json &value) { return value.get_ref<const Json::array_t &>(); }

Shard readBox(const Json &value, const Shape &shape) {
  if (readList(value).size() != shape.size())
    throw Error("a box has the wrong number of dimensions");
  Shard box;
  for (size_t i = 0; i < shape.size(); ++i) {
    std::vector<Interval> &dim = box.dims.emplace_back();
    for (const Json &ends : readList(value[i])) {
      Interval interval = {readSize(ends.at(0)), readSize(ends.at(1))};
      if (ends.size() != 2 || interval.size() <= 0 || interval.end > shape[i] ||
          (!dim.empty() && interval.begin <= dim.back().end))
        throw Error("a box's intervals are not ascending, apart and inside the tensor");
      dim.push_back(interval);
    }
  }
  return box;
}

Piece readPiece(const Json &value, const Shape &shape, const Manifest &manifest) {
  Piece piece{value.at("file").get<std::string>(), value.at("key").get<std::string>(),
              readBox(value.at("box"), shape)};
  if (!manifest.fileSizes.contains(piece.file))
    throw Error("a piece lies in " + quote(piece.file) + ", which is not among the files");
  const auto &digits = value.at("xxh3").get_ref<const std::string &>();
  const char *end = digits.data() + digits.size();
  if (digits.size() != 16 || std::from_chars(digits.data(), end, piece.checksum, 16).ptr != end)
    throw Error("a checksum is not 16 hexadecimal digits");
  return piece;
}

void readTensor(const Json &value, const Manifest &manifest, StoredTensor &tensor) {
  tensor.role = readWord(roleWords, value.at("role"));
  if (value.contains("slot")) {
    tensor.slot = readWord(slotWords, value.at("slot"));
    tensor.owner = value.at("owner").get<std::string>();
    if (tensor.role != getRole(tensor.slot))
      throw Error("its slot does not fit its role");
  } else {
    std::tie(tensor.slot, tensor.owner) = inferSlot(tensor.names.front(), tensor.role);
  }
  tensor.dtype = readWord(typeWords, value.at("dtype"));
  int64_t bytes = getByteWidth(tensor.dtype);
  for (const Json &size : readList(value.at("shape")))
    if (__builtin_mul_overflow(
            bytes, std::max<int64_t>(tensor.shape.emplace_back(readSize(size)), 1), &bytes) ||
        tensor.shape.size() > mostDimensions)
      throw Error("it is too large");
  if (value.contains("rows")) {
    tensor.rows = readWord(rowsWords, value.at("rows"));
    if (tensor.shape.empty() || tensor.shape.front() < 1 || tensor.shape.front() > Mesh::maxRanks)
      throw Error("its first dimension is no number of replicas");
  }
  int64_t missing = Shard::full(tensor.shape).getNumElements();
  for (const Json &piece : readList(value.at("pieces"))) {
    tensor.pieces.push_back(readPiece(piece, tensor.shape, manifest));
    missing -= tensor.pieces.back().box.getNumElements();
    if (missing < 0)
      throw Error("its pieces overlap");
  }
  if (missing > 0)
    throw Error("its pieces do not cover it");
}

bool isPlainName(std::string_view name) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  return !name.empty() && name.front() != '.' && name.find_first_not_of(letters) == name.npos;
}

Manifest readManifest(const Json &root) {
  Manifest manifest;
  manifest.version = readSize(root.at("version"));
  manifest.status = root.at("status").get<std::string>();
  checkStatus(manifest.status);
  manifest.merge = {readSize(root.at("merge_steps")), root.at("initial_loss_scale").get<double>()};
  if (manifest.merge.steps < 1)
    throw Error("merge_steps is 0");
  for (const auto &[name, size] : root.at("files").get_ref<const Json::object_t &>()) {
    if (!isPlainName(name))
      throw Error(quote(name) + " is not the plain name of a file in the checkpoint's folder");
    manifest.fileSizes[name] = readSize(size);
  }
  std::set<std::string> names;
  for (const Json &value : readList(root.at("tensors"))) {
    StoredTensor &tensor = manifest.tensors.emplace_back();
    for (const Json &name : readList(value.at("names")))
      if (!names.insert(tensor.names.emplace_back(name.get<std::string>())).second)
        throw Error("two tensors are called " + quote(tensor.names.back()));
    if (tensor.names.empty())
      throw Error("a tensor has no name");
    withContext("tensor " + quote(tensor.names.front()),
                [&] { readTensor(value, manifest, tensor); });
  }
  return manifest;
}

} // namespace

std::string printManifest(const Manifest &manifest, const proto::Strategy &strategy) {
  std::string text =
      "{\n \"format\": " + print(formatName) + ",\n \"version\": " + print(formatVersion) +
      ",\n \"status\": " + print(manifest.status) + ",\n \"strategy\": " + printStrategy(strategy) +
      ",\n \"merge_steps\": " + print(manifest.merge.steps) +
      ",\n \"initial_loss_scale\": " + print(manifest.merge.initialLossScale) + ",\n \"files\": {";
  const char *separator = "\n  ";
  for (const auto &[name, size] : manifest.fileSizes)
    text += std::exchange(separator, ",\n  ") + print(name) + ": " + print(size);
  text += "},\n \"tensors\": [";
  separator = "\n  ";
  for (const StoredTensor &tensor : manifest.tensors)
    text += std::exchange(separator, ",\n  ") + printTensor(tensor);
  text += "],\n";
  return text + printSeal(text);
}

Manifest parseManifest(std::string_view text) {
  Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object())
    throw Error("it is damaged: it is not a JSON object");
  try {
    if (root.at("format").get_ref<const std::string &>() != formatName)
      throw Error("it is not the manifest of an autopar checkpoint");
    // The version comes first, since a later one may be sealed in another way.
    if (int64_t version = readSize(root.at("version")); version < 1 || version > formatVersion)
      throw Error("it has format version " + std::to_string(version) +
                  ", but this autopar reads versions 1 to " + std::to_string(formatVersion) +
                  (version > formatVersion ? "; upgrade autopar" : ""));
    size_t sealSize = printSeal("").size();
    if (text.size() < sealSize ||
        !text.ends_with(printSeal(text.substr(0, text.size() - sealSize))))
      throw Error("it is damaged: its checksum does not match");
    return readManifest(root);
  } catch (const Json::exception &error) {
    throw Error(std::string("it is malformed: ") + error.what());
  }
}

void checkStatus(const std::string &status) {
  // The parser takes a null character for the end.
  if (!status.empty() && (status.find('\0') != status.npos || !Json::accept(status)))
    throw Error("the status is not JSON");
}

} // namespace autopar::checkpoint
