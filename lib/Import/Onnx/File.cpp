#include "File.h"

#include <bit>
#include <filesystem>

namespace autopar::onnx {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

constexpr int64_t oldestOpset = 13, newestOpset = 29;

StringRef findEntry(const Repeated<EntryProto> &entries, StringRef key) {
  auto found = llvm::find_if(entries, [&](const EntryProto &entry) { return entry.key() == key; });
  return found == entries.end() ? StringRef() : StringRef(found->value());
}

bool isStandardDomain(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }

Type getElementType(MLIRContext *context, int64_t code) {
  Builder builder(context);
  const std::pair<StringRef, Type> types[] = {
      {"undefined", {}},
      {"float", builder.getF32Type()},
      {"uint8", builder.getIntegerType(8, /*isSigned=*/false)},
      {"int8", builder.getI8Type()},
      {"uint16", builder.getIntegerType(16, /*isSigned=*/false)},
      {"int16", builder.getI16Type()},
      {"int32", builder.getI32Type()},
      {"int64", builder.getI64Type()},
      {"string", {}},
      {"bool", builder.getI1Type()},
      {"float16", builder.getF16Type()},
      {"double", builder.getF64Type()},
      {"uint32", builder.getIntegerType(32, /*isSigned=*/false)},
      {"uint64", builder.getIntegerType(64, /*isSigned=*/false)},
      {"complex64", {}},
      {"complex128", {}},
      {"bfloat16", builder.getBF16Type()}};
  require(code >= 0 && code < std::ssize(types),
          "the element type " + Twine(code) +
              " is not supported; no float narrower than 16 bits is");
  require(static_cast<bool>(types[code].second),
          "the element type " + types[code].first + " is not supported");
  return types[code].second;
}

RankedTensorType getType(MLIRContext *context, const TensorProto &tensor) {
  ArrayRef<int64_t> shape(tensor.dims().data(), tensor.dims_size());
  checkShape(shape);
  return RankedTensorType::get(shape, getElementType(context, tensor.data_type()));
}

static void checkOpsets(const Repeated<OpsetProto> &opsets) {
  for (const OpsetProto &opset : opsets)
    if (isStandardDomain(opset.domain()) &&
        (opset.version() < oldestOpset || opset.version() > newestOpset))
      refuse("the model has opset " + Twine(opset.version()) + ", and autopar reads opsets " +
             Twine(oldestOpset) + " to " + Twine(newestOpset) +
             "; export it for one of those, or convert it with onnx.version_converter");
}

File::File(const std::string &path)
    : arena(getArenaOptions()), model(google::protobuf::Arena::CreateMessage<ModelProto>(&arena)) {
  std::unique_ptr<llvm::MemoryBuffer> buffer = mapRegularFile(paths.emplace_back(path));
  folder = fs::absolute(path).parent_path();
  size = static_cast<int64_t>(buffer->getBufferSize());
  require(size <= INT_MAX, "an ONNX file holds at most 2 GiB; save its tensors as external data");
  allowMessagesFor(size);
  require(model->ParseFromArray(buffer->getBufferStart(), static_cast<int>(size)) &&
              model->has_graph(),
          "it is not an ONNX model, or it is damaged");
  require(!model->opset_import().empty(), "the model names no opset");
  require(model->training_info().empty(),
          "the model has a training graph of its own; export the forward pass alone");
  checkOpsets(model->opset_import());
  for (const FunctionProto &function : model->functions())
    checkOpsets(function.opset_import());
}

StringRef File::getExternalBytes(const TensorProto &tensor, uint64_t length) {
  StringRef location = findEntry(tensor.external_data(), "location");
  require(!location.empty() && !location.contains('\0'), "its external data has no location");
  std::unique_ptr<llvm::MemoryBuffer> &buffer = externalFiles[location.str()];
  if (!buffer) {
    auto requireInside = [&](const fs::path &relative) {
      require(!relative.empty() && relative.is_relative() && *relative.begin() != "..",
              "its external data " + cite(location) + " lies outside the model's folder");
    };
    requireInside(fs::path(location.str()).lexically_normal());
    std::error_code code;
    fs::path root = fs::canonical(folder, code), path = fs::canonical(root / location.str(), code);
    require(!code, "cannot read its external data " + cite(location) + ": " + code.message());
    requireInside(path.lexically_relative(root));
    // Many spellings of one path share a mapping.
    std::unique_ptr<llvm::MemoryBuffer> &shared = externalFiles[path];
    if (!shared) {
      shared = mapRegularFile(paths.emplace_back(path));
      size += static_cast<int64_t>(shared->getBufferSize());
    }
    buffer = llvm::MemoryBuffer::getMemBuffer(shared->getMemBufferRef(), false);
  }

  auto getNumber = [&](StringRef key, uint64_t number) {
    StringRef text = findEntry(tensor.external_data(), key);
    require(text.empty() || !text.getAsInteger(10, number),
            "its external data has the " + key + " " + cite(text));
    return number;
  };
  uint64_t offset = getNumber("offset", 0), given = getNumber("length", length);
  StringRef bytes = buffer->getBuffer();
  require(offset <= bytes.size() && given <= bytes.size() - offset,
          "it needs " + Twine(given) + " bytes at " + Twine(offset) + " in " + cite(location) +
              ", which has " + Twine(bytes.size()));
  return bytes.substr(offset, given);
}

template <typename Number>
static StringRef viewBytes(const google::protobuf::RepeatedField<Number> &numbers) {
  if (numbers.empty())
    return {};
  return {reinterpret_cast<const char *>(numbers.data()), numbers.size() * sizeof(Number)};
}

StringRef File::getBytes(const TensorProto &tensor, RankedTensorType type) {
  if (auto known = contents.find(&tensor); known != contents.end())
    return known->second;
  require(!tensor.has_segment(), "it is stored in segments, which are not supported");
  Type element = type.getElementType();
  uint64_t width = getByteWidth(element), length = type.getNumElements() * width;
  StringRef bytes;
  if (tensor.is_external()) {
    bytes = getExternalBytes(tensor, length);
  } else if (tensor.has_raw_data()) {
    bytes = tensor.raw_data();
  } else if (element.isF32()) {
    bytes = viewBytes(tensor.float_data());
  } else if (width == 8) {
    bytes = element.isF64() ? viewBytes(tensor.double_data()) : viewBytes(tensor.int64_data());
  } else {
    // All other types take the low bytes of an int32 each.
    std::string narrow;
    for (int32_t number : tensor.int32_data())
      narrow.append(reinterpret_cast<const char *>(&number), width);
    bytes = keep(std::move(narrow));
  }
  if (bytes.size() != length)
    refuse("it has " + Twine(bytes.size()) + " bytes of data, but " + show(type) + " takes " +
           Twine(length));
  return contents[&tensor] = bytes;
}

} // namespace autopar::onnx
