#include "File.h"

#include "ExternalPaths.h"

#include <bit>

namespace autopar::onnx {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

StringRef findEntry(const Repeated<EntryProto> &entries, StringRef key) {
  auto found = llvm::find_if(entries, [&](const EntryProto &entry) { return entry.key() == key; });
  return found == entries.end() ? StringRef() : StringRef(found->value());
}

bool isStandardDomain(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }

Type getElementType(MLIRContext *context, int64_t code) {
  if (const NarrowType *narrow = NarrowType::find(code))
    return narrow->getHolder(context);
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
          "the element type " + Twine(code) + " is not known");
  require(static_cast<bool>(types[code].second),
          "the element type " + types[code].first + " is not supported");
  return types[code].second;
}

RankedTensorType getType(MLIRContext *context, const TensorProto &tensor) {
  ArrayRef<int64_t> shape(tensor.dims().data(), tensor.dims_size());
  checkShape(shape);
  return RankedTensorType::get(shape, getElementType(context, tensor.data_type()));
}

int64_t getOpset(const Repeated<OpsetProto> &opsets, int64_t otherwise) {
  auto found =
      llvm::find_if(opsets, [](const OpsetProto &x) { return isStandardDomain(x.domain()); });
  return found == opsets.end() ? otherwise : found->version();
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
    std::string path = findExternalData(paths.front(), location.str());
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
  const NarrowType *narrow = NarrowType::find(tensor.data_type());
  bool isRaw = tensor.is_external() || tensor.has_raw_data();
  uint64_t width = narrow ? 1 : getByteWidth(element);
  // Narrow elements are packed, except that a number of the message holds only one of 6 bits.
  int bits = narrow && (isRaw || narrow->bits != 6) ? narrow->bits : static_cast<int>(8 * width);
  uint64_t length = llvm::divideCeil(type.getNumElements() * bits, 8);
  auto keepLowBytes = [&](const auto &numbers) {
    std::string low;
    for (auto number : numbers)
      low.append(reinterpret_cast<const char *>(&number), width);
    return keep(std::move(low));
  };
  StringRef bytes;
  if (tensor.is_external())
    bytes = getExternalBytes(tensor, length);
  else if (tensor.has_raw_data())
    bytes = tensor.raw_data();
  else if (element.isF32())
    bytes = viewBytes(tensor.float_data());
  else if (element.isUnsignedInteger() && width >= 4)
    bytes = keepLowBytes(tensor.uint64_data());
  else if (width == 8)
    bytes = element.isF64() ? viewBytes(tensor.double_data()) : viewBytes(tensor.int64_data());
  else
    bytes = keepLowBytes(tensor.int32_data());
  if (bytes.size() != length)
    refuse("it has " + Twine(bytes.size()) + " bytes of data, but " +
           (narrow ? "the shape " + show(type.getShape()) : show(type)) + " takes " +
           Twine(length));
  if (narrow)
    bytes = keep(narrow->unpack(bytes, type.getNumElements(), bits));
  return contents[&tensor] = bytes;
}

} // namespace autopar::onnx
